// The field for a class's name, which completes what is typed.

import { alone, element, note, row } from "./elements.js";
import { status } from "./server.js";

const MOST_OPTIONS = 7;

/** List what `typed` may mean, the likeliest first: names that begin with it, itself, and names that hold it. */
function meanings(typed) {
  const plain = typed.toLowerCase();
  const names = [...status.names, "junk"];
  const exact = names.filter((name) => name === typed).concat(names.filter((name) => name.toLowerCase() === plain));
  const itself = exact[0] ?? typed;
  const beginning = status.names.filter((name) => name.toLowerCase().startsWith(plain));
  const holding = status.names.filter((name) => name.toLowerCase().includes(plain));
  // A number is not the beginning of a longer one, and "orange" is not that of "orange pepper".
  const endsWord = (name) => !/^\p{L}/u.test(name.slice(typed.length));
  const isWhole = exact.length > 0 || /\d$/.test(typed) || beginning.some(endsWord);
  const first = isWhole ? [itself, ...beginning] : [...beginning.slice(0, MOST_OPTIONS - 1), itself];
  const isKnown = (name) => names.includes(name) || /^cluster[ _]?\d+$/i.test(name);
  return [...new Set([...first, ...holding])].slice(0, MOST_OPTIONS).map((name) => ({ name, isNew: !isKnown(name) }));
}

/** Make the form. If `onName` fails, the text stays, with the reason below it. */
export function nameForm(whenKnown, onName, value = "") {
  const input = element("input", { role: "combobox", "aria-label": "Name", "aria-controls": "options", required: "", maxlength: 200, autocomplete: "off", autofocus: "", value });
  const list = element("ul", { id: "options", role: "listbox" });
  const remark = note();
  let options = [];
  let chosen = 0;

  function draw() {
    const item = ({ name, isNew }, place) =>
      element("li", { role: "option", "aria-selected": String(place === chosen), onclick: () => ((chosen = place), form.requestSubmit()) },
        isNew ? `New class: ${name}` : name);
    list.replaceChildren(...options.map(item));
    remark.className = "note";
    remark.textContent = options.length && !options[chosen].isNew ? whenKnown : "Type a name. The arrows choose from the list.";
  }

  input.oninput = () => {
    options = input.value.trim() ? meanings(input.value.trim()) : [];
    chosen = 0;
    draw();
  };
  input.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step || !options.length) return;
    event.preventDefault();
    chosen = (chosen + step + options.length) % options.length;
    draw();
  };

  async function submit() {
    try {
      await onName(options[chosen]?.name ?? input.value);
    } catch (error) {
      if (error.isStale || !form.checkVisibility()) throw error;
      remark.className = "refusal";
      remark.textContent = error.message;
    }
  }

  const save = element("button", { class: "main", "data-key": "Enter" }, "Save");
  const form = element("form", { onsubmit: alone(submit) }, row(input, save), list, remark);
  draw();
  return form;
}
