// All classes and clusters, and what to do next.

import { button, caption, counted, element, hint, note, row, strip } from "./elements.js";
import { get, post, status } from "./server.js";

const JUNK = 0;
const link = (href, text) => element("a", { href }, text);

function nextStep(nameless, checked) {
  if (nameless.length) {
    return hint(
      `${counted(nameless.length, "cluster")} to name. `,
      link(`#group/${nameless[0].id}`, "Open the largest"), ", name it and accept its pages. Or answer ",
      link("#questions", "questions"), ": each answer labels the images around it too, which is the quickest way to a good result.",
    );
  }
  if (checked < Math.min(300, status.size)) {
    return hint(
      "Every cluster has a name. More ", link("#questions", "questions"), " will improve the guesses. Then ",
      link("#check", "check a random sample"), " to learn how right they are.",
    );
  }
  return hint("Named and checked. dataset.csv in the run's folder has every label, and python -m byop_lightning.export writes other formats.");
}

function section(title, groups) {
  const card = (group) =>
    element("a", { class: "card", href: `#group/${group.id}` }, caption(group), strip(group.examples),
      element("progress", { value: group.checked, max: group.size, "aria-label": "Checked" }));
  return groups.length ? [element("h2", {}, `${title} (${groups.length})`), element("div", { class: "cards" }, groups.map(card))] : [];
}

export async function overview(show) {
  const { headline, groups, checked } = await get("overview");
  const nameless = groups.filter((each) => each.name === null);
  const written = note();
  const write = async () => {
    written.textContent = "Writing…";
    written.textContent = `The report and the tables are in ${(await post("write")).folder}`;
  };
  show(
    row(element("h1", {}, status.run), written, button("Update the report", "w", write)),
    element("p", { id: "headline" }, `${headline}.`),
    nextStep(nameless, checked),
    ...section("Clusters without a name", nameless),
    ...section("Classes", groups.filter((each) => each.name !== null && each.id !== JUNK)),
    ...section("Fits nothing", groups.filter((each) => each.id === JUNK)),
  );
}
