// The suggested questions: one image, and its likeliest classes.

import { askName, likeButton, showLarge } from "./dialogs.js";
import { JUNK, button, caption, counted, element, hint, link, note, picture, row, strip } from "./elements.js";
import { act, look, refresh, status } from "./server.js";

/** An image at the side of the screen, with its file's name. A click enlarges it. */
export function exhibit(image, name, ...below) {
  return element("div", { class: "large", "data-image": image },
    element("div", { onclick: () => showLarge(image) }, picture(image, "large")),
    row(element("span", { class: "note grow file", title: name }, name.split(/[\\/]/).slice(-2).join("/")),
      button("Enlarge", "l", () => showLarge(image)), likeButton(() => image)),
    ...below);
}

export const choice = (category, key, handler, prefix = "") =>
  button([prefix, ...caption(category), strip(category.examples)], key, handler, { class: "card choice" });

export async function questions(show, wanted) {
  const { row: image, name, choices, skipped } = await look(wanted === undefined ? "question" : `question?row=${wanted}`);
  if (image === null) {
    await refresh();
    const waiting = "Choosing the next questions. With very many images, the first ones take a few minutes.";
    const over = [`No question is left${skipped ? `, but for the ${counted(skipped, "image")} that you skipped` : ""}. `, link("#finish", "Export the result.")];
    if (show(element("h1", {}, "Questions"), hint(status.refitting ? waiting : over))) setTimeout(() => show.isCurrent() && questions(show), 400);
    return;
  }
  const reply = async (body) => {
    await act("reply", { row: image, ...body });
    await questions(show);
  };
  const [first] = choices;
  const nameFirst = (text) => reply({ target: first.id, text, shown: first.examples });
  show(
    row(element("h1", {}, "Which class is this?"), note("These are the images whose answers teach the most.")),
    element("div", { class: "sides asking" },
      exhibit(image, name,
        row(
          first?.name === null && button(`It is ${first.label}, named…`, "e", () => askName(`Name ${first.label}`, "That name exists, so the two will be merged.", nameFirst)),
          button("Another class…", "n", () => askName("This image is", "That class exists.", (target) => reply({ target }))),
          first && button("Not the first", "x", () => reply({ target: first.id, is_not: true })),
          button("Junk", "j", () => reply({ target: JUNK })),
          button("Skip", "s", () => reply({})),
        )),
      element("div", { class: "choices" }, choices.map((category, place) => choice(category, String(place + 1), () => reply({ target: category.id }))))),
  );
}
