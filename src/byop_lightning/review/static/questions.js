// The suggested questions: one image, and its likeliest classes.

import { askName } from "./dialogs.js";
import { button, caption, element, hint, note, picture, row, strip, titleOf } from "./elements.js";
import { act, get, refresh, status } from "./server.js";

const JUNK = 0;
const skipped = [];

export async function questions(show) {
  const { row: image, choices } = await get(`question?${new URLSearchParams(skipped.slice(-200).map((each) => ["skip", each]))}`);
  if (image === null) {
    await refresh();
    const text = status.refitting ? "Choosing the next questions. With very many images, the first ones take a few minutes." : "There are no more questions for now.";
    if (show(hint(text))) setTimeout(() => show.isCurrent() && questions(show), 700);
    return;
  }
  const answer = async (target) => {
    await act("answer", { rows: [image], target, asked: true });
    await questions(show);
  };
  const nameFirst = async (text) => {
    await act("name", { group: choices[0].id, text });
    await answer(choices[0].id);
  };
  const reject = async () => {
    await act("answer", { rows: [], strays: [image], target: choices[0].id });
    await questions(show);
  };
  const choice = (group, place) => button([...caption(group), strip(group.examples)], String(place + 1), () => answer(group.id), { class: "card choice" });
  show(
    element("h1", {}, "Which class is this?"),
    note("These are the images whose answers teach the most. Each one also labels the images around it."),
    element("div", { class: "sides" },
      element("div", { class: "large", "data-image": image }, picture(image, "large"),
        row(
          choices[0]?.name === null && button(`It is ${titleOf(choices[0])}, named…`, "e", () => askName(`Name ${titleOf(choices[0])}`, "That name exists, so the two will be merged.", nameFirst)),
          button("Another class, or a new one…", "n", () => askName("This image is", "It joins that class.", answer)),
          choices.length > 0 && button("Not the first", "x", reject),
          button("Junk", "j", () => answer(JUNK)),
          button("Skip", "s", () => (skipped.push(image), questions(show))),
        )),
      element("div", {}, choices.map(choice))),
  );
}
