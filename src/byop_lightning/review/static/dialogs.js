// The dialogs: typing a name, seeing one image large, and previewing a split.

import { button, counted, element, picture, row, select, strip } from "./elements.js";
import { nameForm } from "./names.js";
import { act, get } from "./server.js";

const dialog = select("dialog");

export function openDialog(kind, ...children) {
  dialog.className = kind;
  dialog.replaceChildren(...children);
  if (!dialog.open) dialog.showModal();
}

export const closeButton = (text) => button(text, "Esc", () => dialog.close());

export const likeButton = (image) => button("More like this", "r", () => (location.hash = `#list/like/${image()}`));

/** Ask for a name, at the side of the screen, so that the images stay in sight. */
export function askName(title, whenKnown, onName, value) {
  const finish = async (name) => {
    await onName(name);
    dialog.close();
  };
  openDialog("aside", row(element("h1", {}, title), closeButton("Cancel")), nameForm(whenKnown, finish, value));
  dialog.querySelector("input").focus();
  dialog.querySelector("input").select();
}

export async function showLarge(image) {
  const frame = element("div", { class: "frame" }, picture(image, "large"));
  const zoom = () => frame.classList.toggle("zoomed");
  frame.onclick = zoom;
  const { id, cells } = await get(`names/${image}`);
  const name = element("span", { class: "note grow" }, [id, ...cells.map((cell) => cell.join(": "))].join(" · "));
  openDialog("whole", frame, row(name, button("Zoom", "l", zoom), likeButton(() => image), closeButton("Close")));
}

export async function previewSplit(category, onDone, count = 2) {
  const { parts, sizes } = await get(`classes/${category.id}/split/${count}`);
  const split = async () => {
    dialog.close();
    await act("split", { class_id: category.id, parts });
    await onDone();
  };
  const shown = (part) => part.filter((_, place) => place % Math.ceil(part.length / 20) === 0);
  openDialog(
    "",
    row(
      element("h1", {}, `Split ${category.label}`),
      button("Split", "Enter", split, { class: "main" }),
      button("Fewer parts", "-", () => previewSplit(category, onDone, count - 1), { disabled: count === 2 }),
      button("More parts", "+", () => previewSplit(category, onDone, count + 1), { disabled: count === 9 }),
      closeButton("Cancel"),
    ),
    ...parts.flatMap((part, place) => [
      element("h2", {}, `${place ? "New cluster" : "Stays, with all checked images"}: ${counted(sizes[place], "image")}`),
      strip(shown(part)),
    ]),
  );
  dialog.querySelector(".main").focus();
}
