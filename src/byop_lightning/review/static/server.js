// Talking to the server, and the header that shows its status.

import { element, number, select } from "./elements.js";

export let status = null;

async function request(path, options) {
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error("The review has ended, so this was not saved. Start it again, and open its new link.");
  });
  const body = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(body.error ?? `The server refused this (${response.status}).`);
  return body;
}

export const get = (path) => request(path, { cache: "no-store" });

export const post = (path, body = {}) =>
  request(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

/** Carry out an action. Once this returns, it is on the disk. */
export async function act(name, body) {
  show(await post(`do/${name}`, body));
}

/** Refresh the header. Undo keeps to what this tab last saw, unless `withHistory`. */
export async function refresh(withHistory) {
  const fresh = await get("status");
  show(withHistory ? fresh : { ...fresh, undo: status.undo, redo: status.redo });
}

export function showError(message) {
  Object.assign(select("#error"), { textContent: message, hidden: !message });
}

function show(fresh) {
  if (String(fresh.names) !== String(status?.names)) {
    select("#names").replaceChildren(...fresh.names.map((value) => element("option", { value })));
  }
  status = fresh;
  document.title = `Review of ${status.run}`;
  const confirmed = `${number(status.confirmed)} of ${number(status.size)} confirmed`;
  select("#progress").textContent = confirmed + (status.refitting ? " · updating the guesses…" : "");
  select("#last").textContent = status.undo.length ? `Saved: ${status.undo[0].summary}` : "";
  for (const name of ["undo", "redo"]) {
    Object.assign(select(`#${name}`), { disabled: !status[name].length, title: status[name][0]?.summary ?? "" });
  }
  if (status.trouble) showError(status.trouble);
}
