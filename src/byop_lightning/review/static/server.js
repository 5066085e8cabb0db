// Talking to the server. `status` is the project's head, as it last reported it.

import { sleep } from "./tasks.js";

const GONE = "The review's command has stopped. Run it again, and open its new link.";

export let status = null;
/** The latest long work of each kind that this tab has begun. */
export const jobs = {};
export const listeners = { onStatus() {}, onJob() {}, beforeAction() {} };
// The last action that the screen knew of when it was drawn, and those that it has taken since.
let sight = null;
let numActions = 0;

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

export const post = (path, body = {}) =>
  request(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

/** Add lists of values to a path, as in `{row: [1, 2]}`. */
export function withQuery(path, lists) {
  const pairs = Object.entries(lists).flatMap(([name, values]) => (values ?? []).map((value) => [name, value]));
  return pairs.length ? `${path}${path.includes("?") ? "&" : "?"}${new URLSearchParams(pairs)}` : path;
}

export const noteSight = (seen) => (sight = { seen, own: [] });

/** Carry out an action. Once this returns, it is on the disk. */
export async function act(name, body) {
  numActions += 1;
  listeners.beforeAction();
  status = await post(`do/${name}`, { ...body, ...sight });
  numActions += 1;
  sight?.own.push(...status.undo.map((action) => action.id));
  listeners.onStatus(true);
}

export async function refreshStatus() {
  const before = numActions;
  const fresh = await get("status");
  if (before !== numActions) return;
  status = fresh;
  listeners.onStatus(false);
}

/** Begin long work, and follow it in `jobs` until it has a `result` or an `error`. */
export async function startJob(name, body) {
  const job = (jobs[name] = { title: "Starting", seconds: 0 });
  try {
    Object.assign(job, await post(`jobs/${name}`, body));
    while (!job.is_done && jobs[name] === job) {
      listeners.onJob();
      await sleep(150);
      Object.assign(job, await get(`jobs/${name}`));
    }
  } catch (error) {
    Object.assign(job, { is_done: true, error: error.message });
  }
  listeners.onJob();
  return job;
}
