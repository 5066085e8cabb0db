// Choosing the screen, undoing, and keeping up with the project.

import { showStatus } from "./bars.js";
import { batch } from "./batch.js";
import { check } from "./check.js";
import { counts, report } from "./counts.js";
import { go, select, showError } from "./elements.js";
import { askFilter, showFilter } from "./filter.js";
import { finish } from "./finish.js";
import { controlOf, press } from "./keys.js";
import { list } from "./list.js";
import { members } from "./members.js";
import { merges } from "./merges.js";
import { overview } from "./overview.js";
import { questions } from "./questions.js";
import { interruptDrawing, isBehind, openScreen, redraw, repaint } from "./screen.js";
import { act, listeners, refreshStatus, status } from "./server.js";
import { slips } from "./slips.js";
import { split } from "./split.js";
import { enqueue, enqueueControl, hooks, isIdle, sleep } from "./tasks.js";
import { restoreWork, work } from "./work.js";

const SCREENS = { overview, batch, class: members, list, questions, merges, slips, check, counts, report, finish, split };
const PATIENCE = 4000;
const SILENT = "The review's command does not answer. If you suspended it with Ctrl-Z, type fg in its terminal. This page then goes on.";
// Undo takes back only what this tab has done or was opened with, and not another tab's surprise.
let known = null;
let isCatchingUp = false;

const hasEnded = () => !select("footer");

async function open() {
  const [name, ...parts] = (location.hash.slice(1) || "overview").split("/");
  select("dialog").close();
  select("main").replaceChildren();
  showError("");
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = location.hash.startsWith(link.dataset.under ?? link.hash) ? "page" : null;
  }
  showFilter(name);
  await refreshStatus();
  known = status;
  await openScreen(SCREENS[name] ?? overview, ...parts);
}

async function step(name) {
  const [action] = known[name].length ? known[name] : status[name];
  await act(name, { action_id: action.id });
  if (name === "undo" && action.questions.length) work.asking = { row: action.questions[0] };
  await open();
  select("#last").textContent = `${name === "undo" ? "Undone" : "Redone"}: ${action.summary}`;
}

/** Draw the screen again if the project has changed, unless the person is in the middle of something. */
async function catchUp() {
  if (isCatchingUp || hasEnded() || !isIdle() || !isBehind() || select("dialog[open]")) return;
  isCatchingUp = true;
  // The next request for the status says what is wrong.
  const isDrawn = await redraw().then(() => true, () => false);
  isCatchingUp = false;
  if (isDrawn) catchUp();
}

/** Ask for the status until the review ends, often while guesses are due, and say if none comes. */
async function keepUp() {
  let trouble = "";
  for (let tick = 0; !hasEnded(); tick++) {
    await sleep(100);
    if (hasEnded() || (tick % 10 && !status?.refitting)) continue;
    const timer = setTimeout(() => showError((trouble = SILENT)), PATIENCE);
    try {
      await refreshStatus();
      if (trouble) showError((trouble = ""));
      catchUp();
    } catch (error) {
      if (!hasEnded() && !select("#error").textContent.startsWith(error.message)) showError((trouble = error.message));
    }
    clearTimeout(timer);
  }
}

async function start() {
  await refreshStatus();
  restoreWork(status.project);
  const { reopen } = work;
  await open();
  if (reopen?.hash === location.hash) await controlOf(reopen.key)?.run();
}

Object.assign(hooks, {
  onIdle: catchUp,
  onIgnored: () => showError("That key came before you could see these images, so it was ignored."),
  async onError(error) {
    if (error.isStale) await open().catch(() => {});
    showError(error.message);
  },
});
Object.assign(listeners, {
  beforeAction() {
    interruptDrawing();
    showError("");
  },
  onStatus(isOwn) {
    if (isOwn) known = status;
    if (!hasEnded()) showStatus();
  },
  onJob() {
    if (hasEnded()) return;
    showStatus();
    repaint();
  },
});

go.open = open;
for (const link of document.querySelectorAll("a[data-key]")) link.run = () => go(link.hash);
const commands = { "#undo": () => step("undo"), "#redo": () => step("redo"), "#filter": () => askFilter() };
for (const [query, run] of Object.entries(commands)) {
  Object.assign(select(query), { run, onclick: () => enqueueControl(() => select(query)) });
}
select("#search label").run = () => select("#search input").select();
select("#search").onsubmit = (event) => {
  event.preventDefault();
  const input = select("#search input");
  input.blur();
  if (input.value.trim()) enqueue(() => go(`#list/search/${encodeURIComponent(input.value.trim())}`));
};
addEventListener("keydown", press);
addEventListener("hashchange", () => enqueue(open));
enqueue(start);
keepUp();
