// One class or cluster: naming it, and accepting its pages.

import { askName, previewSplit } from "./dialogs.js";
import { JUNK, button, counted, element, hint, link, row } from "./elements.js";
import { filtered } from "./filter.js";
import { act, get, look } from "./server.js";
import { Tiles } from "./tiles.js";

let isLeastFirst = false;

/** `part` is "latest" for the images of the latest batch alone. */
export async function members(show, id, part = "", showsChecked = false) {
  const shown = await look(filtered(`classes/${id}${part === "latest" ? "/latest" : ""}`));
  const typicalFirst = showsChecked ? shown.done : shown.open;
  const reopen = (checked = showsChecked) => members(show, shown.id, part, checked);
  const tiles = new Tiles(isLeastFirst ? typicalFirst.toReversed() : typicalFirst, {
    areTicked: true, draw, onMoved: (rows) => tiles.remove(rows),
  });
  const ticked = () => tiles.onPage.filter((image) => !tiles.picked.has(image));

  async function accept() {
    await act("answer", { rows: ticked(), strays: tiles.pickedOnPage, target: shown.id, ticks: true });
    tiles.cursor = 0;
    tiles.remove(tiles.onPage);
  }

  async function rename(text) {
    // A name vouches for typical images only, and so for none of a later page.
    const seen = tiles.page === 0 && !isLeastFirst ? ticked() : [];
    await act("name", { class_id: shown.id, text, shown: seen });
    const now = await get(`classes/${shown.id}`);
    // After a merge the page stays as it is, with its unticks, and is accepted into the other class.
    Object.assign(shown, { id: now.id, name: now.name, label: now.label });
    draw();
  }

  const acceptButton = button("", "Enter", accept, { class: "main" });
  tiles.onPick = () => {
    const strays = tiles.pickedOnPage.length;
    acceptButton.textContent = strays ? `Accept ${ticked().length}, reject ${strays}` : `Accept all ${ticked().length}`;
  };

  function draw() {
    const name = () => askName(`Name ${shown.label}`, "That name exists, so the two will be merged.", rename, shown.name ?? "");
    const flip = () => ((isLeastFirst = !isLeastFirst), reopen());
    const facts = ` ${counted(tiles.images.length, "image")} ${part ? "of the latest batch " : ""}${showsChecked ? "checked before" : "to check"}`;
    const advice = "Untick the images that do not belong, by a click or with the arrows and the space bar. Then accept the page.";
    const page = () => [
      row(element("span", { class: "note grow" }, advice), tiles.pager()),
      element("div", { class: "row steady" }, acceptButton, tiles.moveButton, shown.id !== JUNK && tiles.junkButton, tiles.tools()),
      tiles.fill(),
    ];
    show(
      row(
        element("h1", {}, shown.label, element("span", { class: "note" }, facts)),
        shown.id !== JUNK && button(shown.name ? "Rename…" : "Name it…", "n", name, { class: shown.name ? null : "main" }),
        shown.id !== JUNK && button("Split…", "s", () => previewSplit(shown, reopen)),
        button(isLeastFirst ? "Show most typical first" : "Show least typical first", "t", flip),
        button(showsChecked ? "Show unchecked" : "Show checked", "k", () => reopen(!showsChecked)),
      ),
      ...(tiles.images.length ? page() : [hint("Nothing is left here. ", link("#overview", "Choose the next one in the overview."))]),
    );
    tiles.focus();
  }

  draw();
}
