// Choosing the screen, and the keys. An element's data-key is both its hint and its shortcut.

import { check } from "./check.js";
import { alone, select } from "./elements.js";
import { group } from "./group.js";
import { merges } from "./merges.js";
import { overview } from "./overview.js";
import { questions } from "./questions.js";
import { act, refresh, showError, status } from "./server.js";

const SCREENS = { overview, group, questions, merges, check };
let visits = 0;

async function open() {
  const [name, argument] = (location.hash.slice(1) || "overview").split("/");
  const visit = ++visits;
  // A slow reply must not draw over the screen that the person has gone on to.
  const show = (...children) => {
    if (show.isCurrent()) select("main").replaceChildren(...children.filter(Boolean));
    return show.isCurrent();
  };
  show.isCurrent = () => visit === visits;
  select("dialog").close();
  select("main").replaceChildren();
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  await refresh(true);
  await (SCREENS[name] ?? overview)(show, argument);
}

function press(event) {
  const { key, target } = event;
  if (target.matches("input")) {
    if (key === "Escape" && !target.closest("dialog")) target.blur();
    return;
  }
  const isUndo = (event.ctrlKey || event.metaKey) && ["z", "y"].includes(key);
  if ((event.ctrlKey || event.metaKey || event.altKey) && !isUndo) return;
  if (key === "Enter" && target.matches("a, button:not(.tile)")) return;
  const scope = select("dialog[open]") ?? document;
  const control = [...scope.querySelectorAll("[data-key]")].find((each) => each.dataset.key === key);
  if (!control) return;
  event.preventDefault();
  if (!event.repeat) control.click();
}

for (const name of ["undo", "redo"]) {
  select(`#${name}`).onclick = alone(() => act(name, { action_id: status[name][0].id }).finally(open));
}
addEventListener("keydown", press);
addEventListener("hashchange", open);
addEventListener("unhandledrejection", (event) => showError(event.reason.message));
setInterval(() => status && refresh().catch(() => {}), 2000);
open();
