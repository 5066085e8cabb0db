// Talking to the server, and the bars that show its status.

import { counted, noteAction, number, select, showError } from "./elements.js";

const PATIENCE = 4000;
const GONE = "The review's command has stopped. Run it again, and open its new link.";
const SILENT = "The review's command does not answer. If you suspended it with Ctrl-Z, type fg in its terminal. This page then goes on.";

export let status = null;
// The last action that this screen knew of when it was drawn, and those that it has taken since.
let sight = null;
let isOver = false;

async function request(path, options) {
  const response = await fetch(`api/${path}`, options).catch(() => {
    const doubt = options.method ? " Your last action may have been saved: the new page names the last one that was." : "";
    throw new Error(GONE + doubt);
  });
  const body = await response.json().catch(() => ({}));
  if (response.ok) return body;
  const message = body.error ?? `The server refused this (${response.status}). Its terminal may say why.`;
  throw Object.assign(new Error(message), { isStale: message.includes("Another tab") });
}

export const get = (path) => request(path, { cache: "no-store" });

/** Get what a screen shows. Its actions are refused if another tab has changed that since. */
export async function look(path) {
  const view = await get(path);
  sight = { seen: view.seen, own: [] };
  return view;
}

export const post = (path, body = {}) =>
  request(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

/** Carry out an action. Once this returns, it is on the disk. */
export async function act(name, body) {
  noteAction();
  show(await post(`do/${name}`, { ...body, ...sight }));
  sight?.own.push(...status.undo.map((action) => action.id));
}

/** Refresh the bars. Undo keeps to what this tab last saw, unless `withHistory`. */
export async function refresh(withHistory) {
  const fresh = await get("status");
  const isOwn = withHistory || fresh.undo[0]?.id === status.undo[0]?.id;
  show(isOwn ? fresh : { ...fresh, undo: status.undo, redo: status.redo, followed: [] }, withHistory);
}

/** Ask for the status until the review ends, often while guesses are due, and say if none comes. */
export async function keepRefreshing() {
  let trouble = "";
  for (let tick = 0; !isOver; tick++) {
    await new Promise((resolve) => setTimeout(resolve, 200));
    if (isOver || (tick % 10 && !status?.refitting)) continue;
    const timer = setTimeout(() => showError((trouble = SILENT)), PATIENCE);
    try {
      await refresh(!status);
      if (trouble) showError((trouble = ""));
    } catch (error) {
      if (!isOver && !select("#error").textContent.startsWith(error.message)) showError((trouble = error.message));
    }
    clearTimeout(timer);
  }
}

export async function end() {
  const { folder } = await post("finish");
  isOver = true;
  return folder;
}

function followedText(followed) {
  const [[label, count], ...rest] = followed;
  const others = rest.reduce((sum, [, each]) => sum + each, 0);
  return `${counted(count, "other image")} became ${label}${others ? `, and ${number(others)} more changed` : ""}`;
}

function show(fresh, namesAction = true) {
  status = fresh;
  document.title = `Review of ${status.run}`;
  const confirmed = `${number(status.confirmed)} of ${number(status.size)} confirmed`;
  select("#progress").textContent = confirmed + (status.refitting ? " · updating…" : "");
  select("#batch").hidden = status.batches < 2;
  select("#slips").textContent = status.slips ? `Doubts (${status.slips})` : "Doubts";
  if (namesAction) select("#last").textContent = status.undo.length ? `Saved: ${status.undo[0].summary}` : "";
  const hasFollowers = status.followed.length > 0;
  Object.assign(select("#followed"), { hidden: !hasFollowers, textContent: hasFollowers ? followedText(status.followed) : "" });
  for (const name of ["undo", "redo"]) {
    Object.assign(select(`#${name}`), { disabled: !status[name].length, title: status[name][0]?.summary ?? "" });
  }
  if (status.trouble) showError(status.trouble);
}
