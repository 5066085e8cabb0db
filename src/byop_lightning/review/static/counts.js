// Each class's images, by the user's own columns, and the report.

import { button, element, note, number, progress, row } from "./elements.js";
import { redraw } from "./screen.js";
import { jobs, startJob, status, withQuery } from "./server.js";
import { work } from "./work.js";

export async function counts(visit) {
  const by = work.options.countBy ?? [];
  const { title, headers, rows, totals, fields, is_cut: isCut } = await visit.look(withQuery("counts", { by })).catch((error) => {
    work.options.countBy = [];
    throw error;
  });
  const toggle = (field) => async () => {
    work.options.countBy = by.includes(field) ? by.filter((each) => each !== field) : [...by.slice(-1), field];
    await redraw();
  };
  const drawn = JSON.stringify([by, status.version.split(" ")[0]]);
  if (visit.drawn !== drawn) startJob("trends", { by });
  visit.drawn = drawn;
  const trends = () => progress(jobs.trends) ?? element("figure", { id: "trends" },
    element("img", { src: jobs.trends.result.picture, alt: `Each class's counts by ${title}` }), note(jobs.trends.result.caption));
  const heading = (values, level) =>
    element("tr", {}, element("th"), values.map(([value, span]) => element("th", { colspan: span }, value)), element("th", {}, level + 1 === headers.length && "All"));
  const line = ([label, cells, total]) =>
    element("tr", {}, element("th", { scope: "row" }, label), cells.map(([count]) => element("td", {}, number(count))), element("th", {}, number(total)));
  visit.repaint = () => visit.show(
    row(element("h1", {}, `Counts by ${title}`), button("Write them as a table", "1", () => void startJob("export", { format: "counts", by: by.length ? by : ["batch"] }).then((job) => (visit.written = job.result, visit.repaint())))),
    row(note("Count by one or two of"), fields.map((field) => button(field, null, toggle(field), { class: by.includes(field) ? "main" : null }))),
    progress(jobs.export) ?? (visit.written && note(`Wrote ${visit.written}`)),
    trends(),
    note(`The tally of all images, the labelled ones and the guesses too.${isCut ? " These are the largest. The written table has them all." : ""}`),
    element("div", { class: "scroll", tabindex: 0 }, element("table", { class: "grid" },
      element("thead", {}, headers.map(heading)),
      rows.map(line),
      element("tr", {}, element("th", { scope: "row" }, "All"), totals.map((total) => element("th", {}, number(total)))))),
  );
  visit.repaint();
}

export async function report(visit) {
  if (!visit.isRedraw) startJob("report");
  visit.repaint = () => {
    const { result } = jobs.report;
    visit.show(
      row(element("h1", {}, "Report"), result && note(result), result && element("a", { href: "report", target: "_blank" }, "Open it in a tab")),
      result ? element("iframe", { src: "report", title: "The report" }) : progress(jobs.report),
    );
  };
  visit.repaint();
}
