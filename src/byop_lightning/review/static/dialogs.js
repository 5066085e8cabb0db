// The dialogs: typing a name, seeing one image large, and previewing a split.

import { alone, button, counted, element, nameOf, note, picture, row, select, strip, titleOf } from "./elements.js";
import { act, get, status } from "./server.js";

const dialog = select("dialog");

function open(...children) {
  dialog.replaceChildren(...children);
  if (!dialog.open) dialog.showModal();
}

const closeButton = (text) => button(text, "Esc", () => dialog.close());

/** A field for a class's name, which says whether that is a new one. */
export function nameForm(submitText, whenKnown, onName, value = "") {
  const input = element("input", { list: "names", "aria-label": "Name", required: "", maxlength: 200, autocomplete: "off", autofocus: "", value });
  const remark = note("Type a new name, or pick one from the list.");
  input.oninput = () => {
    const typed = input.value.trim().toLowerCase();
    const isKnown = typed === "junk" || /^cluster[ _]?\d+$/.test(typed) || status.names.some((each) => each.toLowerCase() === typed);
    remark.textContent = isKnown ? whenKnown : "This is a new name.";
  };
  const submit = element("button", { class: "main", "data-key": "Enter" }, submitText);
  return element("form", { onsubmit: alone(() => onName(input.value)) }, row(input, submit), remark);
}

export function askName(title, whenKnown, onName, value) {
  const finish = (name) => {
    dialog.close();
    return onName(name);
  };
  open(element("h1", {}, title), nameForm("Save", whenKnown, finish, value), row(closeButton("Cancel")));
  dialog.querySelector("input").select();
}

export async function showLarge(image) {
  open(element("div", { class: "large" }, picture(image, "large")), row(note(await nameOf(image)), closeButton("Close")));
}

export async function previewSplit(group, onDone, count = 2) {
  const { parts } = await get(`groups/${group.id}/split/${count}`);
  const split = async () => {
    dialog.close();
    await act("split", { group: group.id, parts });
    await onDone();
  };
  const shown = (part) => part.filter((_, place) => place % Math.ceil(part.length / 20) === 0);
  open(
    row(
      element("h1", {}, `Split ${titleOf(group)}`),
      button("Split", "Enter", split, { class: "main" }),
      button("Fewer parts", "-", () => previewSplit(group, onDone, count - 1), { disabled: count === 2 }),
      button("More parts", "+", () => previewSplit(group, onDone, count + 1), { disabled: count === 9 }),
      closeButton("Cancel"),
    ),
    ...parts.flatMap((part, place) => [
      element("h2", {}, `${place ? "New cluster" : "Stays, with all checked images"}: ${counted(part.length, "image")}`),
      strip(shown(part)),
    ]),
  );
  dialog.querySelector(".main").focus();
}
