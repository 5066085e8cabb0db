// The dialogs: typing a name, seeing one image large, and previewing a split.

import { button, counted, element, go, picture, row, select, strip } from "./elements.js";
import { nameForm } from "./names.js";
import { act, get } from "./server.js";
import { work } from "./work.js";

const ZOOM = 2.5;
const dialog = select("dialog");

export function openDialog(kind, ...children) {
  dialog.className = kind;
  dialog.replaceChildren(...children);
  if (!dialog.open) dialog.showModal();
}

export const closeButton = (text) => button(text, "Esc", () => dialog.close());

export const likeButton = (image) => button("More like this", "r", () => go(`#list/like/${image()}`));

/**
 * Make a button that asks for a name, at the side of the screen, so that the images stay in sight.
 * `question` gives the box's `title`, its `onName`, and the class that is named as `own`, if one is.
 */
export function nameButton(text, key, question, attributes = {}) {
  function ask() {
    const { title, own, onName } = question();
    const purpose = `${location.hash} ${key}`;
    const finish = async (name, merges) => {
      await onName(name, merges);
      dialog.close();
    };
    openDialog("aside", row(element("h1", {}, title), closeButton("Cancel")), nameForm({ purpose, own, onName: finish }));
    const input = dialog.querySelector("input");
    input.focus();
    input.setSelectionRange(purpose in work.typed ? input.value.length : 0, input.value.length);
    work.reopen = { hash: location.hash, key, purpose };
  }
  return button(text, key, ask, attributes);
}

dialog.addEventListener("close", () => {
  if (dialog.open) return;
  delete work.typed[work.reopen?.purpose];
  delete work.reopen;
});

/** Enlarge a frame's picture about its middle, or show it whole again. Arrows and dragging pan. */
function toggleZoom(frame) {
  const image = frame.firstChild;
  const isZoomed = frame.classList.toggle("zoomed");
  const fit = Math.min(frame.clientWidth / image.naturalWidth, frame.clientHeight / image.naturalHeight);
  // A tall or a wide image is enlarged until its short side is worth looking at.
  const cover = Math.max(frame.clientWidth / image.naturalWidth, frame.clientHeight / image.naturalHeight);
  const scale = Math.max(ZOOM * fit, cover / ZOOM);
  image.style.width = isZoomed ? `${scale * image.naturalWidth}px` : "";
  image.style.height = isZoomed ? `${scale * image.naturalHeight}px` : "";
  frame.scrollTo((frame.scrollWidth - frame.clientWidth) / 2, (frame.scrollHeight - frame.clientHeight) / 2);
  frame.focus();
}

export async function showLarge(image) {
  const frame = element("div", { class: "frame", tabindex: 0 }, picture(image, "large"));
  let dragged = 0;
  frame.onpointerdown = () => (dragged = 0);
  frame.ondragstart = () => false;
  frame.onpointermove = ({ buttons, movementX, movementY }) => {
    if (!buttons) return;
    frame.scrollBy(-movementX, -movementY);
    dragged += Math.abs(movementX) + Math.abs(movementY);
  };
  frame.onclick = () => dragged < 5 && toggleZoom(frame);
  const { id, cells } = await get(`names/${image}`);
  const name = element("span", { class: "note grow" }, [id, ...cells.map((cell) => cell.join(": "))].join(" · "));
  const zoom = button("Zoom", "l", () => toggleZoom(frame), { title: "Then drag, or use the arrows" });
  openDialog("whole", frame, row(name, zoom, likeButton(() => image), closeButton("Close")));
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
  // With the focus on the button itself, Enter would press it even at the end of a stray word.
  dialog.tabIndex = -1;
  dialog.focus();
}
