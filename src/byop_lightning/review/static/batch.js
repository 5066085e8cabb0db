// The latest batch: which kinds are new in it, and how the others have changed.

import { card, cells, element, hint, link, note, number, percent } from "./elements.js";

const section = (title, clusters) => clusters.length > 0 && [element("h2", {}, title), element("div", { class: "cards" }, clusters.map(card))];

export async function batch(visit) {
  const { headline, drift, clusters, counts, totals } = await visit.look("batch");
  const withShare = (count, total) => `${number(count)} (${percent(count / Math.max(1, total))})`;
  const line = ([id, label, latest, earlier]) =>
    cells("td", link(`#class/${id}/latest`, label), withShare(latest, totals[0]), earlier ? withShare(earlier, totals[1]) : "none");
  visit.show(
    element("h1", {}, headline),
    drift && hint(drift),
    section("Unlike any earlier image", clusters.filter((each) => each.is_new)),
    section("Clusters that may belong to earlier classes", clusters.filter((each) => !each.is_new)),
    element("h2", {}, "What changed"),
    note("The largest change of share comes first. A label leads to its images in this batch."),
    element("table", {}, cells("th", "Class", "This batch", "Earlier batches"), counts.map(line)),
  );
}
