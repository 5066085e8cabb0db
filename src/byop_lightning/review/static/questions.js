// The suggested questions: one image, and its likeliest classes.

import { likeButton, nameButton, showLarge } from "./dialogs.js";
import { JUNK, answerButton, button, caption, counted, element, fileName, hint, link, note, picture, preload, row, strip } from "./elements.js";
import { redraw } from "./screen.js";
import { act, status, withQuery } from "./server.js";
import { enqueue } from "./tasks.js";
import { work } from "./work.js";

/** An image at the side of the screen, with its file's name. A click enlarges it. */
export function exhibit(image, name, ...below) {
  return element("div", { class: "large", "data-image": image, "data-subject": image },
    element("div", { onclick: () => enqueue(() => showLarge(image)) }, picture(image, "large")),
    row(element("span", { class: "note grow file", title: name }, fileName(name, 2)),
      button("Enlarge", "l", () => showLarge(image)), likeButton(() => image)),
    ...below);
}

export const choice = (category, key, run, prefix = "") =>
  answerButton([prefix, ...caption(category), strip(category.examples)], key, run, { class: "card choice" });

export const otherClassButton = (onName) =>
  nameButton("Another class…", "n", () => ({ title: "This image is", onName }), { "data-types": "" });

export async function questions(visit) {
  const { row: wanted, offers } = work.asking;
  const view = await visit.look(withQuery("question", { row: wanted === undefined ? [] : [wanted], choice: offers }));
  if (view.questions.length) return ask(visit, ...view.questions);
  const waiting = "Choosing the next questions. With very many images, the first ones take a few minutes.";
  const skipped = view.skipped ? `, but for the ${counted(view.skipped, "image")} that you skipped` : "";
  const over = [`No question is left${skipped}. `, link("#finish", "Export the result.")];
  visit.show(element("h1", {}, "Questions"), hint(status.refitting ? waiting : over));
}

function ask(visit, question, next) {
  const { row: image, name, choices } = question;
  const offers = choices.map((category) => category.id);
  const [first] = choices;
  work.asking = { row: image, offers };
  if (next) preload(next.choices.flatMap((category) => category.examples), [next.row]);

  /** Show the next question while the answer is being saved. A typed name may be refused, so it waits. */
  async function reply(body, mayBeRefused = false) {
    const goOn = () => (next ? ask(visit, next) : (work.asking = {}));
    if (!mayBeRefused) goOn();
    try {
      await act("reply", { row: image, offers, ...body });
    } catch (error) {
      ask(visit, question, next);
      throw error;
    }
    if (mayBeRefused) goOn();
    if (mayBeRefused || !next) await redraw();
  }

  const nameFirst = (text, merges) => reply({ target: first.id, naming: { text, merges, shown: first.examples } }, true);
  visit.show(
    row(element("h1", {}, "Which class is this?"), note("These are the images whose answers teach the most.")),
    element("div", { class: "sides asking" },
      exhibit(image, name,
        row(
          otherClassButton((target) => reply({ target }, true)),
          first && answerButton("Not the first", "-", () => reply({ target: first.id, is_not: true })),
          answerButton("Junk", "0", () => reply({ target: JUNK })),
          answerButton("Skip", ".", () => reply({})),
          first?.name === null && nameButton(`It is ${first.label}, named…`, "e", () => ({ title: `Name ${first.label}`, own: first, onName: nameFirst })),
        )),
      element("div", { class: "choices" }, choices.map((category, place) => choice(category, String(place + 1), () => reply({ target: category.id }))))),
  );
}
