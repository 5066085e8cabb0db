// Exporting the result, and ending the review.

import { button, element, hint, note, number, row, select } from "./elements.js";
import { end, get, post, status } from "./server.js";

const FORMATS = { folders: "A folder for each class", csv: "A table", fiftyone: "FiftyOne", label_studio: "Label Studio", split: "Train and validation, 80 to 20", model: "A classifier" };
const AFTERWORDS = {
  label_studio: ". The terminal says how to load it.",
  split: ". Its manifest lists what was left out, and the terminal names the classes with too few labels.",
  model: ". Its README has a program that runs it.",
};

export async function finish(show) {
  const guessed = element("input", { type: "checkbox", checked: "" });
  const written = element("p", { id: "written", role: "status" });
  const write = (format) => async () => {
    written.textContent = "Writing…";
    const { path } = await post("export", { format, guessed: guessed.checked }).finally(() => (written.textContent = ""));
    written.textContent = `Wrote ${path}${AFTERWORDS[format] ?? ""}`;
  };
  const outlook = element("p", { id: "outlook" }, "Estimating the accuracy on new images…");
  get("outlook").then(({ text }) => text, (error) => error.message).then((text) => (outlook.textContent = text));
  const stop = async () => {
    const folder = await end();
    for (const bar of ["header", "footer"]) select(bar).remove();
    show(
      element("h1", {}, "The review has ended"),
      hint(`Every answer is saved. The tables and the report are being written to ${folder}. You can close this tab.`),
      note("The same command opens the review again."),
    );
  };
  show(
    element("h1", {}, "Export"),
    element("p", {}, `You have confirmed ${number(status.confirmed)} of the ${number(status.size)} images that had no label. Each export is a new file or folder under exports, in the run's folder.`),
    element("label", { "data-key": "t" }, guessed, " Include the guesses"),
    row(Object.entries(FORMATS).map(([format, text], place) => button(text, String(place + 1), write(format)))),
    written,
    element("h2", {}, "New images"),
    outlook,
    element("h2", {}, "Finish"),
    row(button("End the review", "x", stop, { class: "main" }), note("This brings the report up to date, and stops the command.")),
  );
}
