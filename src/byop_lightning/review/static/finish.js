// Exporting the result, and ending the review.

import { button, cells, counted, element, go, hint, note, number, progress, row, select } from "./elements.js";
import { jobs, post, startJob, status } from "./server.js";
import { work } from "./work.js";

export const includesGuesses = () => work.options.includesGuesses ?? true;

/** Begin an export, and keep where it went in the job. */
export const exportButton = (text, key, body, attributes = {}) =>
  button(text, key, () => void startJob("export", { guessed: includesGuesses(), ...body }), { disabled: Boolean(jobs.export && !jobs.export.is_done), ...attributes });

export function exportState() {
  const path = jobs.export?.result;
  const afterword = path?.endsWith(".json") ? ". The terminal says how to load it." : "";
  return progress(jobs.export) ?? element("p", { id: "written", role: "status", class: path && "hint" }, path && `Wrote ${path}${afterword}`);
}

export async function finish(visit) {
  const sizes = await visit.look("exports");
  if (!visit.isRedraw) startJob("outlook");
  const toggle = () => {
    work.options.includesGuesses = !includesGuesses();
    visit.repaint();
  };
  const stop = async () => {
    const { folder } = await post("finish");
    for (const bar of ["header", "footer"]) select(bar).remove();
    visit.show(
      element("h1", {}, "The review has ended"),
      hint(`Every answer is saved. The tables and the report are being written to ${folder}. You can close this tab.`),
      note("The same command opens the review again."),
    );
  };

  visit.repaint = () => {
    const { images, classes, nameless, junk } = includesGuesses() ? sizes.all : sizes.answered;
    const unnamed = nameless ? `, of which ${number(nameless)} have no name` : "";
    const content = `${counted(images, "image")} in ${number(classes)} classes${unnamed}.${junk ? ` ${counted(junk, "image")} of junk left out.` : ""}`;
    const formats = [
      [exportButton("A folder for each class", "1", { format: "folders" }), content],
      [exportButton("A table", "2", { format: "csv" }), `${counted(images + junk, "row")}, the junk too.`],
      [exportButton("FiftyOne", "3", { format: "fiftyone" }), content],
      [exportButton("Label Studio", "4", { format: "label_studio" }), content],
      [button("Train and validation…", "5", () => go("#split")), "80 to 20. The next screen says what each side would get."],
      [exportButton("A classifier", "6", { format: "model" }), "An ONNX file that has learnt from all labels, with a program that runs it."],
      [exportButton("EcoTaxa", "7", { format: "ecotaxa" }), content],
    ];
    visit.show(
      element("h1", {}, "Export"),
      element("p", {}, `You have confirmed ${number(status.confirmed)} of the ${number(status.size)} images that had no label. Each export is a new file or folder under exports, in the run's folder.`),
      row(button(`${includesGuesses() ? "☑" : "☐"} Include the guesses`, "t", toggle, { role: "checkbox", "aria-checked": String(includesGuesses()) })),
      element("table", { class: "formats" }, formats.map((each) => cells("td", ...each))),
      exportState(),
      progress(jobs.outlook) ?? element("p", { id: "outlook" }, jobs.outlook.result),
      row(button("End the review", "x", stop, { class: "main" }), note("This brings the report up to date, and stops the command.")),
    );
  };
  visit.repaint();
}
