// Labelling a random sample blind, and what it says about the result.

import { showLarge } from "./dialogs.js";
import { button, cells, counted, element, go, hint, interval, note, percent, picture, row, select } from "./elements.js";
import { nameForm } from "./names.js";
import { redraw } from "./screen.js";
import { act, status } from "./server.js";
import { work } from "./work.js";

const SIZES = { 100: "about 9 points either way", 300: "about 5", 1000: "about 3" };

export function accuracies({ accuracy, of_guesses: guesses, of_latest_batch: latest, num_batches: batches, scope }) {
  const parts = [guesses && ` Of the guesses alone, ${interval(guesses)}.`, latest && ` In batch ${batches}, ${interval(latest)}.`];
  return `${interval(accuracy)} of the labels${scope && ` of ${scope}`} were right.${parts.filter(Boolean).join("")}`;
}

/** Make a button that shows another `part` of this screen. */
const partButton = (visit, text, key, part, attributes) => button(text, key, () => ((visit.part = part), redraw()), attributes);

const answersButton = (state) => button("See your answers", "a", () => go("#list/checked"), { disabled: !state.size });

function listOfChecks({ earlier, figures }) {
  const checks = [...earlier, figures].filter(Boolean);
  const line = (each, place) =>
    cells("td", String(place + 1), each.scope || "All", `${each.size} of ${each.planned}`, interval(each.accuracy), each.of_guesses ? interval(each.of_guesses) : "");
  return checks.length > 0 && [
    element("h2", {}, "All checks"),
    element("table", { id: "checks" }, cells("th", "Check", "Images", "Answered", "Accuracy when it began", "Of the guesses alone"), checks.map(line)),
  ];
}

function begin(visit, state) {
  const start = (size) => async () => {
    await act("start_check", { size: Number(size), where: Object.fromEntries(work.filter) });
    visit.part = null;
    await redraw();
  };
  const sizes = Object.keys(SIZES).filter((_, place, all) => place === 0 || all[place - 1] < status.size);
  const text = (size) => (size < status.size ? `${size} images: ${SIZES[size]}` : `All ${status.size} images`);
  visit.show(
    element("h1", {}, "How right is the result?"),
    element("p", {}, "Label a random sample without seeing the guesses. That gives the accuracy, and each class's true share. Choose its size first."),
    note(work.filter.length ? "It samples the images that pass the filter." : "To check one week or site, set a filter first."),
    state.nameless > 0 && hint(`${counted(state.nameless, "cluster")} without a name will count as wrong. It is best to name them first.`),
    row(sizes.map((size, place) => button(text(size), String(place + 1), start(size)))),
    listOfChecks(state),
  );
}

function results(visit, state) {
  const { size, planned, figures, shares } = state;
  const unfinished = size < planned ? ` of ${planned}. The accuracy's interval is wider until all are answered` : "";
  visit.show(
    row(element("h1", { id: "accuracy" }, `Accuracy: ${interval(figures.accuracy)}`),
      size < planned && partButton(visit, "Label more", "r", null, { class: "main" }),
      answersButton(state), partButton(visit, "Begin another check…", "b", "begin")),
    element("p", {}, `When this check began, ${accuracies(figures)}`),
    note(`From ${counted(size, "random image")}${unfinished}. Brackets hold 95% intervals. checks.csv keeps every check.`),
    listOfChecks(state),
    element("h2", {}, "Shares"),
    element("table", { id: "shares" }, cells("th", "Class", "Share as labelled when the check began", "Share, corrected for mistakes"),
      shares.map((each) => cells("td", each.label, percent(each.counted), interval(each.share)))),
  );
}

function ask(visit, state) {
  const answer = async (target) => {
    await act("check", { row: state.row, target });
    await redraw();
  };
  const focus = () => select("main input")?.focus();
  visit.show(
    row(element("h1", {}, `Image ${state.size + 1} of ${state.planned}: which class is this?`),
      button("Enlarge", "l", () => showLarge(state.row)), answersButton(state),
      partButton(visit, "See the results", "r", "results", { disabled: !state.size })),
    element("div", { class: "sides" },
      element("div", { class: "large", "data-image": state.row }, picture(state.row, "large")),
      element("div", { "data-types": "", class: "typing", run: focus },
        nameForm({ purpose: `check ${state.row}`, onName: answer }),
        note("Type junk if it belongs to no class. Answer even if unsure, as leaving out the hard ones would flatter the result. Esc leaves the field, for the other keys."),
        listOfChecks({ earlier: state.earlier }))),
  );
  if (visit.asked !== state.row) focus();
  visit.asked = state.row;
}

export async function check(visit) {
  const state = await visit.look("check");
  if (!state.planned || visit.part === "begin") return begin(visit, state);
  if (state.row === null || (visit.part === "results" && state.size)) return results(visit, state);
  ask(visit, state);
}
