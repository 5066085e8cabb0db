// The labels that the others contradict most, to confirm or to change.

import { askName } from "./dialogs.js";
import { JUNK, button, counted, element, hint, note, row } from "./elements.js";
import { filtered } from "./filter.js";
import { choice, exhibit } from "./questions.js";
import { act, look } from "./server.js";

export async function slips(show, place = 0) {
  const { slips: entries, count } = await look(filtered("slips"));
  if (!count) return void show(element("h1", {}, "Doubts"), hint("No label is contradicted by the others."));
  const { row: image, name, said, likelier } = entries[Number(place) % entries.length];
  const answer = async (target) => {
    await act("answer", { rows: [image], target });
    await slips(show, place);
  };
  show(
    row(element("h1", {}, "Was this a slip?"), note(`${counted(count, "label")} in doubt, the worst first. Each stands until you change it.`)),
    element("div", { class: "sides asking" },
      exhibit(image, name,
        row(
          button("Another class…", "n", () => askName("This image is", "That class exists.", answer)),
          button("Junk", "j", () => answer(JUNK)),
          button("Later", "s", () => slips(show, Number(place) + 1)),
        )),
      element("div", {},
        choice(said, "1", () => answer(said.id), "Keep it as "),
        choice(likelier, "2", () => answer(likelier.id), "Change it to "))),
  );
}
