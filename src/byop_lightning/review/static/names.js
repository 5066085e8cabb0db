// The one box for a class's name. What is typed is saved, unless the person picks a completion.

import { counted, element, note, row } from "./elements.js";
import { refreshStatus, status } from "./server.js";
import { enqueue } from "./tasks.js";
import { work } from "./work.js";

const MAX_COMPLETIONS = 7;
const plain = (text) => text.normalize("NFC").trim().toLowerCase();

/** Find the class that goes by `text`. Letter case counts only where it has to. */
function classCalled(text) {
  if (["junk", "(junk)"].includes(plain(text))) return { id: 0, label: "the junk" };
  const alike = status.classes.filter((each) => plain(each.label) === plain(text));
  return alike.find((each) => each.label === text.trim()) ?? alike[0];
}

/** List the labels that begin with `text`, and then those that hold it. */
function completions(text, own) {
  const holds = (each) => (each.is_named ? plain(each.label).includes(plain(text)) : plain(text).startsWith("cl") && each.label.startsWith(plain(text)));
  const labels = status.classes.filter((each) => each.id !== own?.id && holds(each)).map((each) => each.label);
  const isLater = (label) => Number(!plain(label).startsWith(plain(text)));
  return labels.sort((first, second) => isLater(first) - isLater(second) || first.localeCompare(second)).slice(0, MAX_COMPLETIONS);
}

/** Say what saving `text` would do, and whether that is a merge. */
function outcome(text, own) {
  const other = classCalled(text);
  if (!own) return { words: other ? `Enter chooses ${other.label}.` : `Enter makes the new class “${text.trim()}”.` };
  if (!other || other.id === own.id) return { words: `Enter calls it “${text.trim()}”.` };
  const size = other.size ? `, which has ${counted(other.size, "image")}` : "";
  return { words: `Enter merges ${own.label} into ${other.label}${size}.`, merges: true };
}

/**
 * Make the form. If `onName(text, merges)` fails, the text stays, with the reason below it.
 * `purpose` tells this form's unsaved text from that of others, and `own` is the class that is named, if one is.
 */
export function nameForm({ purpose, own, onName }) {
  const input = element("input", {
    role: "combobox", "aria-label": "Name", "aria-controls": "options", required: "", maxlength: 200, autocomplete: "off",
    value: work.typed[purpose] ?? own?.name ?? "",
  });
  const list = element("ul", { id: "options", role: "listbox" });
  const remark = note();
  const save = element("button", { class: "main", "data-key": "Enter", run: () => form.requestSubmit() });
  let options = [];
  let picked = -1;
  let said = {};
  const text = () => options[picked] ?? input.value;

  function draw() {
    const pick = (place) => () => {
      picked = place;
      input.focus();
      draw();
      // A merge is said before it happens, so a click only picks it.
      if (!said.merges) form.requestSubmit();
    };
    const item = (label, place) => element("li", { role: "option", "aria-selected": String(place === picked), onclick: pick(place) }, label);
    list.replaceChildren(...options.map(item));
    said = text().trim() ? outcome(text(), own) : { words: "Type a name." };
    remark.className = said.merges ? "hint" : "note";
    remark.textContent = said.words + (options.length && picked < 0 ? " Tab or the arrows pick from the list." : "");
    save.textContent = said.merges ? "Merge" : "Save";
  }

  function complete() {
    options = input.value.trim() ? completions(input.value, own) : [];
    picked = -1;
    draw();
  }

  input.oninput = () => {
    work.typed[purpose] = input.value;
    complete();
  };
  input.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1, Tab: picked < 0 && !event.shiftKey ? 1 : 0 }[event.key];
    if (!step || !options.length || event.isComposing) return;
    event.preventDefault();
    // The typed text has a place in the round, at -1.
    picked = ((picked + 1 + step + options.length + 1) % (options.length + 1)) - 1;
    draw();
  };

  let isSaving = false;

  async function submit(name, merges) {
    try {
      await onName(name, Boolean(merges));
      delete work.typed[purpose];
    } catch (error) {
      if (error.isStale || !form.checkVisibility()) throw error;
      await refreshStatus().catch(() => {});
      draw();
      Object.assign(remark, { className: "refusal", textContent: error.message });
      input.focus();
    } finally {
      isSaving = false;
    }
  }

  const onsubmit = (event) => {
    event.preventDefault();
    if (isSaving) return;
    isSaving = true;
    const [name, merges] = [text(), said.merges];
    // Keys that follow at once belong to the next screen.
    input.blur();
    enqueue(() => submit(name, merges));
  };
  const form = element("form", { "data-identity": purpose, "data-draws-itself": "" }, row(input, save), remark, list);
  form.addEventListener("submit", onsubmit);
  complete();
  return form;
}
