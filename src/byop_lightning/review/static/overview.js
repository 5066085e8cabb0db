// All classes and clusters, and what to do next.

import { accuracies } from "./check.js";
import { JUNK, button, card, counted, element, hint, link, note, row, select } from "./elements.js";
import { filtered } from "./filter.js";
import { look, post, status } from "./server.js";

function nextStep(nameless, check) {
  const toExport = link("#finish", "Export the result, and finish.");
  if (nameless.length) {
    return hint(
      `${counted(nameless.length, "cluster")} to name. `,
      link(`#class/${nameless[0].id}`, "Open the largest"), ", and name it from its first page. Naming them all, and then answering ",
      link("#questions", "questions"), ", is the quickest way to a good result.",
    );
  }
  if (status.confirmed === status.size) return hint("Every image is named and confirmed. ", toExport);
  if (!check || check.size < check.planned) {
    return hint(
      "Every cluster has a name. ", link("#questions", "Questions"), " will improve the guesses. Then ",
      link("#check", "check a random sample"), " to learn how right they are.",
    );
  }
  return hint("Named and checked. ", toExport);
}

function section(title, classes) {
  return classes.length ? [element("h2", {}, `${title} (${classes.length})`), element("div", { class: "cards" }, classes.map(card))] : [];
}

export async function overview(show) {
  const { headline, classes, check } = await look(filtered("overview"));
  const nameless = classes.filter((each) => each.name === null);
  const written = note();
  const write = async () => {
    written.textContent = "Writing…";
    written.textContent = `The report and the tables are in ${(await post("write")).folder}`;
  };
  show(
    row(element("h1", {}, status.run), written, button("Update the report", "w", write)),
    element("p", { id: "headline" }, `${headline}.`),
    check && element("p", { id: "accuracy" }, link("#check", "When the check began"), `, ${accuracies(check)}`),
    select("#filters").hidden && nextStep(nameless, check),
    !classes.length && hint("No image passes this filter."),
    ...section("Clusters without a name", nameless),
    ...section("Classes", classes.filter((each) => each.name !== null && each.id !== JUNK)),
    ...section("Junk, and images that fit nothing", classes.filter((each) => each.id === JUNK)),
  );
}
