// Labelling a random sample blind, and what it says about the result.

import { showLarge } from "./dialogs.js";
import { button, cells, counted, element, hint, interval, note, percent, picture, row } from "./elements.js";
import { nameForm } from "./names.js";
import { act, look, status } from "./server.js";

const SIZES = { 100: "about 9 points either way", 300: "about 5", 1000: "about 3" };

export function accuracies({ accuracy, of_guesses: guesses, of_latest_batch: latest, num_batches: batches }) {
  const parts = [guesses && ` Of the guesses alone, ${interval(guesses)}.`, latest && ` In batch ${batches}, ${interval(latest)}.`];
  return `${interval(accuracy)} of the labels were right.${parts.filter(Boolean).join("")}`;
}

function begin(show, { nameless }) {
  const start = (size) => async () => {
    await act("start_check", { size: Number(size) });
    await check(show);
  };
  const sizes = Object.keys(SIZES).filter((_, place, all) => place === 0 || all[place - 1] < status.size);
  const text = (size) => (size < status.size ? `${size} images: ${SIZES[size]}` : `All ${status.size} images`);
  show(
    element("h1", {}, "How right is the result?"),
    element("p", {}, "Label a random sample without seeing the guesses. That gives the accuracy, and each class's true share. Choose its size first."),
    nameless > 0 && hint(`${counted(nameless, "cluster")} without a name will count as wrong. It is best to name them first.`),
    row(sizes.map((size, place) => button(text(size), String(place + 1), start(size)))),
  );
}

const answersButton = (state) => button("See your answers", "a", () => (location.hash = "#list/checked"), { disabled: !state.size });

function results(show, state) {
  const { size, planned, figures, shares, earlier } = state;
  const unfinished = size < planned ? ` of ${planned}. The accuracy's interval is wider until all are answered` : "";
  show(
    row(element("h1", { id: "accuracy" }, `Accuracy: ${interval(figures.accuracy)}`),
      size < planned && button("Label more", "r", () => check(show), { class: "main" }),
      answersButton(state), button("Begin another check…", "b", () => begin(show, state))),
    element("p", {}, `When this check began, ${accuracies(figures)}`),
    note(`From ${counted(size, "random image")}${unfinished}. Brackets hold 95% intervals. checks.csv keeps every check.`),
    ...earlier.map((each, place) => note(`When check ${place + 1} began, ${accuracies(each)}`)),
    element("table", {}, cells("th", "Class", "Share as labelled when the check began", "Share, corrected for mistakes"),
      shares.map((each) => cells("td", each.label, percent(each.counted), interval(each.share)))),
  );
}

export async function check(show) {
  const state = await look("check");
  if (!state.planned) return begin(show, state);
  if (state.row === null) return results(show, state);
  const answer = async (target) => {
    await act("check", { row: state.row, target });
    await check(show);
  };
  const form = nameForm("That class exists.", answer);
  show(
    row(element("h1", {}, `Image ${state.size + 1} of ${state.planned}: which class is this?`),
      button("Enlarge", "l", () => showLarge(state.row)), answersButton(state),
      button("See the results", "r", () => results(show, state), { disabled: !state.size })),
    element("div", { class: "sides" },
      element("div", { class: "large", "data-image": state.row }, picture(state.row, "large")),
      element("div", {}, form, note("Type junk if it belongs to no class. Answer even if unsure, as leaving out the hard ones would flatter the result. Esc leaves the field, for the other keys."))),
  );
  form.querySelector("input").focus();
}
