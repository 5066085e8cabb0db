// The keyboard. An element's data-key is both its hint and its shortcut.
//
// A letter may begin a word, so no letter gives an answer, and a letter's shortcut waits for a pause.
// A word goes to the name box, which the control with data-types opens.

import { select, showError } from "./elements.js";
import { currentVisit } from "./screen.js";
import { enqueue, enqueueControl, sleep } from "./tasks.js";

const PAUSE_AFTER_SHORTCUT = 450;
const PAUSE_AFTER_WORD = 1200;
let typed = "";
let typedAt = 0;
let isDeaf = false;

const scope = () => select("dialog[open]") ?? document;
const controls = () => [...scope().querySelectorAll("[data-key]:not([hidden])")];
export const controlOf = (key) => controls().find((each) => each.dataset.key === key);
const isField = (node) => node?.matches("input:not([type=checkbox])") && node.checkVisibility();

/** Whether the letters so far are one shortcut, once or several times. */
function isShortcut() {
  const letters = [...typed.toLowerCase()];
  return !isField(document.activeElement) && letters.every((each) => each === letters[0]) && controlOf(letters[0]);
}

const openField = async () => isField(document.activeElement) || scope().querySelector("[data-types]")?.run();

async function readTyped() {
  while (isShortcut() && performance.now() - typedAt < PAUSE_AFTER_SHORTCUT) await sleep(10);
  if (isShortcut()) {
    const keys = [...typed.toLowerCase()];
    typed = "";
    for (const key of keys) if (!controlOf(key)?.disabled) await controlOf(key)?.run();
    return;
  }
  await openField();
  const [word, ...afterEnter] = typed.split("\n");
  const field = document.activeElement;
  typed = "";
  isDeaf = !isField(field);
  if (isDeaf) return showError("There is nothing to name here, so your typing is ignored.");
  field.setRangeText(word, field.selectionStart, field.selectionEnd, "end");
  field.dispatchEvent(new Event("input"));
  if (afterEnter.length) field.form?.requestSubmit();
  // What follows Enter belongs to the next screen.
  typed = afterEnter.join("\n");
  if (typed) enqueue(readTyped);
}

function type(event, character) {
  event.preventDefault();
  typedAt = performance.now();
  if (event.repeat) return;
  if (!typed) enqueue(readTyped);
  typed += character;
}

export function press(event) {
  const { key, target } = event;
  const isPrintable = [...key].length === 1;
  if (event.ctrlKey || event.metaKey || event.altKey) {
    const step = { z: event.shiftKey ? "y" : "z", y: "y" }[key.toLowerCase()];
    if (!step || event.altKey || isField(target)) return;
    event.preventDefault();
    return enqueueControl(() => controlOf(step));
  }
  if (typed && isPrintable) return type(event, key);
  if (typed && key === "Enter" && !isShortcut()) return type(event, "\n");
  if (isField(target)) {
    // An input method takes Enter and Escape for itself. Safari ends it before it reports the key.
    if (event.isComposing || event.keyCode === 229) return;
    if (key === "Escape" && !target.closest("dialog")) target.blur();
    if (key === "Enter" && event.repeat) event.preventDefault();
    return;
  }
  if (key === "Process" || key === "Dead") return void openField();
  isDeaf &&= performance.now() - typedAt < PAUSE_AFTER_WORD;
  if (isDeaf && (isPrintable || key === "Enter")) {
    typedAt = performance.now();
    return event.preventDefault();
  }
  if (/^\p{L}$/u.test(key)) return type(event, key);
  if (select(".tiles") && !select("dialog[open]")) currentVisit().tiles.walk(event);
  if (event.defaultPrevented) return;
  const activatesTarget = ["Enter", " "].includes(key) && target.matches("a, input, button:not(.tile)");
  if (activatesTarget && !event.repeat) return;
  const wanted = key === "Delete" ? "0" : key;
  if (wanted === " " || !(isPrintable || controlOf(wanted))) return;
  event.preventDefault();
  if (!event.repeat) enqueueControl(() => controlOf(wanted));
}
