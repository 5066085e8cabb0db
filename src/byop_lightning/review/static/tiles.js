// Pages of thumbnails, of which some are picked and one has the cursor. Their order never changes.

import { askName, likeButton, showLarge } from "./dialogs.js";
import { JUNK, alone, button, counted, element, picture } from "./elements.js";
import { act } from "./server.js";

const PAGE = 40;

export class Tiles {
  /**
   * In a class, all tiles begin ticked, and a picked one is unticked. Elsewhere it is the reverse.
   * `draw` shows the screen again, `captionOf` gives the text below an image, and `onMoved` follows a move.
   */
  constructor(images, { areTicked, draw, captionOf = () => null, onMoved }) {
    Object.assign(this, { images, areTicked, draw, captionOf, onMoved, page: 0, cursor: 0, picked: new Set() });
    this.grid = element("div", { class: `tiles ${areTicked ? "" : "plain"}`, onkeydown: (event) => this.walk(event) });
    this.onPick = () => {};
    const move = (target) => this.move(target);
    this.moveButton = button("", "v", () => askName(`Move ${counted(this.chosen.length, "image")} to`, "That class exists.", move));
    this.junkButton = button("", "j", () => move(JUNK));
  }

  get onPage() {
    return this.images.slice(this.page * PAGE, (this.page + 1) * PAGE);
  }

  get pickedOnPage() {
    return this.onPage.filter((image) => this.picked.has(image));
  }

  /** The images that a move is about: the picked ones or, without any, the one with the cursor. */
  get chosen() {
    return this.pickedOnPage.length ? this.pickedOnPage : [this.onPage[this.cursor]];
  }

  async move(target) {
    const rows = this.chosen;
    await act("answer", { rows, target });
    for (const image of rows) this.picked.delete(image);
    await this.onMoved(rows);
  }

  remove(images) {
    const gone = new Set(images);
    this.images = this.images.filter((image) => !gone.has(image));
    this.page = Math.max(0, Math.min(this.page, Math.ceil(this.images.length / PAGE) - 1));
    this.draw();
  }

  toggle(images) {
    const picks = images.some((image) => !this.picked.has(image));
    for (const image of images) picks ? this.picked.add(image) : this.picked.delete(image);
    this.mark();
  }

  walk(event) {
    const columns = getComputedStyle(this.grid).gridTemplateColumns.split(" ").length;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
    if (!step) return;
    event.preventDefault();
    this.grid.children[this.cursor + step]?.focus();
  }

  mark() {
    const images = this.onPage;
    this.grid.childNodes.forEach((tile, place) => {
      tile.ariaChecked = String(this.picked.has(images[place]) !== this.areTicked);
      tile.classList.toggle("cursor", place === this.cursor);
    });
    const count = this.pickedOnPage.length;
    const which = count ? `the ${count} ${this.areTicked ? "unticked" : "ticked"}` : "the framed one";
    this.moveButton.textContent = `Move ${which}…`;
    this.junkButton.textContent = `Mark ${which} as junk`;
    this.onPick();
  }

  pager() {
    const pages = Math.ceil(this.images.length / PAGE);
    const turn = (step) => () => {
      this.page += step;
      this.cursor = 0;
      this.draw();
    };
    return [
      button("Back", "b", turn(-1), { disabled: this.page === 0 }),
      `Page ${this.page + 1} of ${pages}`,
      button("Forward", "f", turn(1), { disabled: this.page + 1 === pages }),
    ];
  }

  tools() {
    const framed = () => this.onPage[this.cursor];
    return [
      button("See it large", "l", () => showLarge(framed()), { title: "Or by a right click" }),
      likeButton(framed),
      button("All or none", "a", () => this.toggle(this.onPage)),
    ];
  }

  /** Fill the grid with the current page. */
  fill() {
    const tile = (image, place) =>
      element("button", {
        class: "tile", role: "checkbox", "data-image": image,
        onclick: () => ((this.cursor = place), this.toggle([image])),
        onfocus: () => ((this.cursor = place), this.mark()),
        oncontextmenu: alone(() => showLarge(image)),
      }, picture(image), this.captionOf(image));
    this.grid.replaceChildren(...this.onPage.map(tile));
    this.cursor = Math.max(0, Math.min(this.cursor, this.grid.children.length - 1));
    this.mark();
    return this.grid;
  }

  /** Give the keys to the cursor's tile, also once a dialog that is still open has closed. */
  focus() {
    const focus = () => this.grid.children[this.cursor]?.focus({ preventScroll: true });
    focus();
    document.querySelector("dialog[open]")?.addEventListener("close", focus, { once: true });
  }
}
