// Choosing the screen, and the keys. An element's data-key is both its hint and its shortcut.

import { batch } from "./batch.js";
import { check } from "./check.js";
import { alone, isEcho, select, showError } from "./elements.js";
import { askFilter, showFilter } from "./filter.js";
import { finish } from "./finish.js";
import { members } from "./members.js";
import { list } from "./list.js";
import { merges } from "./merges.js";
import { overview } from "./overview.js";
import { questions } from "./questions.js";
import { act, keepRefreshing, refresh, status } from "./server.js";
import { slips } from "./slips.js";

const SCREENS = { overview, batch, class: members, list, questions, merges, slips, check, finish };
const TYPING_PAUSE = 900;
let visits = 0;
let typingUntil = 0;

/** Draw the screen that the address names. `question` is an image to ask about again. */
async function open(question) {
  const [name, ...parts] = (location.hash.slice(1) || "overview").split("/");
  const visit = ++visits;
  // A slow reply must not draw over the screen that the person has gone on to.
  const show = (...children) => {
    if (show.isCurrent()) select("main").replaceChildren(...children.filter(Boolean));
    return show.isCurrent();
  };
  show.isCurrent = () => visit === visits;
  select("dialog").close();
  select("main").replaceChildren();
  showError("");
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  showFilter(name);
  await refresh(true);
  await (SCREENS[name] ?? overview)(show, ...(name === "questions" ? [question] : parts));
}

function press(event) {
  const { key, target } = event;
  if (target.matches("input:not([type=checkbox])")) {
    if (key === "Escape" && !target.closest("dialog")) target.blur();
    if (key === "Enter" && event.repeat) event.preventDefault();
    return;
  }
  const isUndo = (event.ctrlKey || event.metaKey) && ["z", "y"].includes(key);
  if ((event.ctrlKey || event.metaKey || event.altKey) && !isUndo) return;
  const scope = select("dialog[open]") ?? document;
  const control = [...scope.querySelectorAll("[data-key]:not([hidden])")].find((each) => each.dataset.key === key);
  // After a letter that means nothing here, the person is probably typing a name into no field.
  const isTyping = performance.now() < typingUntil && (key.length === 1 || key === "Enter");
  if (isTyping || (!control && /^\p{L}$/u.test(key))) {
    if (!isTyping) showError(`The key ${key} does nothing here. Keys are ignored until you stop typing.`);
    typingUntil = performance.now() + TYPING_PAUSE;
    return event.preventDefault();
  }
  if (key === "Enter" && !event.repeat && target.matches("a, button:not(.tile)")) return;
  if (!control) return;
  event.preventDefault();
  if (!event.repeat) control.click();
}

async function step(name) {
  const [action] = status[name];
  await act(name, { action_id: action.id });
  await open(name === "undo" ? action.questions[0] : undefined);
  select("#last").textContent = `${name === "undo" ? "Undone" : "Redone"}: ${action.summary}`;
}

async function report({ reason }) {
  if (reason.isStale) await open();
  showError(reason.message);
}

select("#undo").onclick = alone(() => step("undo"));
select("#redo").onclick = alone(() => step("redo"));
select("#filter").onclick = alone(() => askFilter());
select("#search").onsubmit = (event) => {
  event.preventDefault();
  const input = select("#search input");
  input.blur();
  if (input.value.trim()) location.hash = `#list/search/${encodeURIComponent(input.value.trim())}`;
};
addEventListener("click", (event) => isEcho(event) && (event.preventDefault(), event.stopPropagation()), true);
addEventListener("keydown", press);
addEventListener("hashchange", () => open());
addEventListener("unhandledrejection", (event) => (event.preventDefault(), report(event)));
open().finally(keepRefreshing);
