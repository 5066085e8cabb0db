// The bars above and below the screen, which show the project's status.

import { counted, number, progressText, select, showError } from "./elements.js";
import { jobs, status } from "./server.js";

let shownAction;

function changesText() {
  const parts = [];
  if (status.newly_junk) parts.push(`${counted(status.newly_junk, "rejected image")} fit no class, and became junk`);
  if (status.followed.length) {
    const [[label, count], ...rest] = status.followed;
    const others = rest.reduce((sum, [, each]) => sum + each, 0);
    parts.push(`${counted(count, "other image")} became ${label}${others ? `, and ${number(others)} more changed` : ""}`);
  }
  return parts.join(". ");
}

export function showStatus() {
  const [last] = status.undo;
  const confirmed = `${number(status.confirmed)} of ${number(status.size)} confirmed`;
  const exporting = jobs.export && !jobs.export.is_done ? ` · ${progressText(jobs.export)}` : "";
  document.title = `Review of ${status.run}`;
  select("#progress").textContent = confirmed + (status.refitting ? " · updating…" : "") + exporting;
  select("#batch").hidden = status.batches < 2;
  select("#slips").textContent = status.slips ? `Doubts (${status.slips})` : "Doubts";
  if (last?.id !== shownAction) select("#last").textContent = last ? `Saved: ${last.summary}` : "";
  shownAction = last?.id;
  Object.assign(select("#followed"), { textContent: changesText(), hidden: !changesText() });
  for (const name of ["undo", "redo"]) {
    Object.assign(select(`#${name}`), { disabled: !status[name].length, title: status[name][0]?.summary ?? "" });
  }
  if (status.trouble) showError(status.trouble);
}
