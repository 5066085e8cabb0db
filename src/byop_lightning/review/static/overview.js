// All classes and clusters, and what to do next.

import { accuracies } from "./check.js";
import { JUNK, button, card, counted, element, go, hint, link, row, select } from "./elements.js";
import { filtered } from "./filter.js";
import { status } from "./server.js";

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

export async function overview(visit) {
  const { headline, classes, check } = await visit.look(filtered("overview"));
  // The cards keep their places while their sizes change.
  visit.places ??= new Map();
  for (const each of classes) if (!visit.places.has(each.id)) visit.places.set(each.id, visit.places.size);
  classes.sort((first, second) => visit.places.get(first.id) - visit.places.get(second.id));
  const nameless = classes.filter((each) => each.name === null);
  const first = nameless[0] ?? classes[0];
  visit.show(
    row(element("h1", {}, status.run), first && button(`Open ${first.label}`, "Enter", () => go(`#class/${first.id}`))),
    element("p", { id: "headline" }, `${headline}.`),
    check && element("p", { id: "accuracy" }, link("#check", "When the check began"), `, ${accuracies(check)}`),
    select("#filters").hidden && nextStep(nameless, check),
    !classes.length && hint("No image passes this filter."),
    ...section("Clusters without a name", nameless),
    ...section("Classes", classes.filter((each) => each.name !== null && each.id !== JUNK)),
    ...section("Junk, and images that fit nothing", classes.filter((each) => each.id === JUNK)),
  );
}
