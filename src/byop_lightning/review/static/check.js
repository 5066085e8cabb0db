// Labelling a random sample blind, and what it says about the result.

import { nameForm } from "./dialogs.js";
import { button, counted, element, hint, note, picture, row } from "./elements.js";
import { act, get } from "./server.js";

const percent = (share) => `${(100 * share).toFixed(1)}%`;
const interval = ([value, low, high]) => `${percent(value)} (${percent(low)} to ${percent(high)})`;

function start(show, text, attributes) {
  return button(text, "b", async () => (await act("start_check"), check(show)), attributes);
}

function results(show, { size, accuracy, shares, row: image }) {
  const cells = (tag, ...texts) => element("tr", {}, texts.map((text) => element(tag, {}, text)));
  show(
    row(element("h1", { id: "accuracy" }, `Accuracy: ${interval(accuracy)}`),
      image !== null && button("Label more", "r", () => check(show), { class: "main" }), start(show, "Begin a new check")),
    note(`From ${counted(size, "random image")}, with 95% intervals. The accuracy is that of the labels when this check began.`),
    element("table", {}, cells("th", "Class", "Share as labelled", "Share, corrected for mistakes"),
      shares.map((each) => cells("td", each.label, percent(each.counted), interval(each.share)))),
  );
}

export async function check(show) {
  const state = await get("check");
  if (!state.started) {
    return void show(
      element("h1", {}, "How right is the result?"),
      element("p", {}, "Label a random sample without seeing the guesses. That gives the accuracy, and each class's true share. 100 images give the accuracy to about 9 points either way, and 300 to about 5."),
      state.nameless > 0 && hint(`${counted(state.nameless, "cluster")} without a name will count as wrong. It is best to name them first.`),
      row(start(show, "Begin the check", { class: "main" })),
    );
  }
  if (state.row === null) return results(show, state);
  const answer = async (target) => {
    await act("check", { row: state.row, target });
    await check(show);
  };
  const form = nameForm("Save", "That class exists.", answer);
  show(
    row(element("h1", {}, `Image ${state.size + 1} of the check: which class is this?`),
      button("See the results", "r", () => results(show, state), { disabled: !state.size })),
    element("div", { class: "sides" },
      element("div", { class: "large", "data-image": state.row }, picture(state.row, "large")),
      element("div", {}, form, note("Type junk if it belongs to no class. Answer even if unsure, as leaving out the hard ones would flatter the result. Esc leaves the field, for the other keys."))),
  );
  form.querySelector("input").focus();
}
