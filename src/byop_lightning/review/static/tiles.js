// Pages of thumbnails, of which some are picked and one has the cursor.
//
// The page in sight changes only by the person's own doing. Those before and after it follow the project.

import { likeButton, nameButton, showLarge } from "./dialogs.js";
import { JUNK, answerButton, button, counted, element, fileName, picture, preload, select } from "./elements.js";
import { act, status, withQuery } from "./server.js";
import { enqueue } from "./tasks.js";
import { work } from "./work.js";

const PAGE = 40;
const blank = () => ({ before: [], page: [], after: [], picked: [], cursor: 0 });

export class Tiles {
  /**
   * `key` names the work in hand. With `areTicked`, all tiles begin ticked, and a picked one is unticked.
   * `classId` gives the class whose page this is, if it is one's.
   */
  constructor(visit, key, { areTicked, classId = () => undefined }) {
    Object.assign(this, { visit, key, areTicked, classId, facts: new Map() });
    const stored = work.tiles[key];
    const isUndone = stored?.undo && status.redo[0]?.id === stored.undo.id;
    this.state = isUndone ? stored.undo.state : stored ?? blank();
  }

  get state() {
    return work.tiles[this.key];
  }

  set state(state) {
    work.tiles[this.key] = state;
  }

  get size() {
    return this.state.before.length + this.state.page.length + this.state.after.length;
  }

  get picked() {
    return this.state.page.filter((image) => this.state.picked.includes(image));
  }

  get framed() {
    return this.state.page[this.state.cursor];
  }

  /** Take in the images that belong here now, in their order. */
  follow(images) {
    const state = this.state;
    const belongs = new Set(images);
    const isInSight = this.hasBegun;
    this.hasBegun = true;
    if (!isInSight && !state.picked.length && !state.before.length) Object.assign(state, { page: [], after: [] });
    for (const part of isInSight ? ["before", "after"] : ["before", "page", "after", "picked"]) {
      state[part] = state[part].filter((image) => belongs.has(image));
    }
    const listed = new Set([...state.before, ...state.page, ...state.after]);
    state.after = state.after.concat(images.filter((image) => !listed.has(image)));
    if (!isInSight || !state.page.length) this.fill();
  }

  /** Begin again from the first page, with the next `follow`. Unticks stay. */
  restart() {
    this.state = { ...blank(), picked: this.state.picked };
  }

  fill() {
    const state = this.state;
    state.page = state.page.concat(state.after.splice(0, PAGE - state.page.length));
    if (!state.page.length) state.page = state.before.splice(-PAGE);
  }

  /** Learn how the images of this page and the next are labelled now. */
  async lookUp() {
    const next = this.state.after.slice(0, PAGE);
    const { images } = await this.visit.look(withQuery("images", { row: [...this.state.page, ...next] }));
    for (const image of images) this.facts.set(image.row, image);
    preload(next);
  }

  /** Take an action about `images`. Those that `leave` go at once, and come back if it is refused. */
  async act(name, body, { images, leave }) {
    const before = structuredClone({ ...this.state, undo: undefined });
    const state = this.state;
    state.picked = state.picked.filter((image) => !images.includes(image));
    if (leave) state.page = state.page.filter((image) => !images.includes(image));
    if (!state.page.length) state.cursor = 0;
    if (!state.page.length) this.fill();
    this.visit.repaint();
    try {
      await act(name, body);
      state.undo = { id: status.undo[0].id, state: before };
    } catch (error) {
      this.state = before;
      this.visit.repaint();
      throw error;
    }
  }

  /** Accept the ticked ones among `images` under the class that `classOf` gives, and reject the others. */
  acceptButton(images, classOf) {
    const pairs = (isPicked) => images.filter((image) => this.picked.includes(image) === isPicked).map((image) => [image, classOf(image)]);
    const [ticked, unticked] = [pairs(false), pairs(true)];
    const text = unticked.length ? `Accept ${ticked.length}, reject ${unticked.length}` : `Accept all ${ticked.length}`;
    const accept = () => this.act("accept", { ticked, unticked }, { images: this.state.page, leave: true });
    return answerButton(text, "Enter", accept, { class: "main", disabled: !images.length });
  }

  /** Make the buttons that move the picked images or, without any, the framed one. */
  moveButtons({ takesTyping, leave }) {
    const images = this.picked.length ? this.picked : [this.framed];
    const classId = this.classId();
    const stayed = this.state.page.filter((image) => !images.includes(image));
    const seen = classId === undefined ? {} : { class_id: classId, stayed };
    const move = (target) => this.act("answer", { rows: images, target, ...seen }, { images, leave });
    const which = this.picked.length ? `the ${images.length} ${this.areTicked ? "unticked" : "ticked"}` : "the framed one";
    const question = () => ({ title: `Move ${counted(images.length, "image")} to`, onName: move });
    return [
      nameButton(`Move ${which}…`, "v", question, { "data-types": takesTyping && "" }),
      classId !== JUNK && answerButton(`Mark ${which} as junk`, "0", () => move(JUNK)),
    ];
  }

  toggle(images) {
    const state = this.state;
    const picks = images.some((image) => !state.picked.includes(image));
    state.picked = state.picked.filter((image) => !images.includes(image)).concat(picks ? images : []);
    this.visit.repaint();
  }

  pager() {
    const state = this.state;
    const turn = (from, to) => async () => {
      const isForward = from === "after";
      state[to] = isForward ? state[to].concat(state.page) : state.page.concat(state[to]);
      state.page = isForward ? state[from].splice(0, PAGE) : state[from].splice(-PAGE);
      state.cursor = 0;
      this.visit.repaint();
      await this.lookUp();
      this.visit.repaint();
    };
    const place = Math.ceil(state.before.length / PAGE) + 1;
    return [
      button("Back", "b", turn("before", "after"), { disabled: !state.before.length }),
      `Page ${place} of ${place + Math.ceil(state.after.length / PAGE)}`,
      button("Forward", "f", turn("after", "before"), { disabled: !state.after.length }),
    ];
  }

  tools() {
    return [
      button("See it large", "l", () => showLarge(this.framed), { title: "Or by a right click" }),
      likeButton(() => this.framed),
      button("All or none", "a", () => this.toggle(this.state.page)),
    ];
  }

  /** Draw the page. `captionOf` gives the lines on an image, from its facts. */
  grid(captionOf) {
    const state = this.state;
    state.cursor = Math.max(0, Math.min(state.cursor, state.page.length - 1));
    const tile = (image, place) => {
      const facts = this.facts.get(image);
      const lines = facts ? captionOf(facts).filter(Boolean) : [];
      const frame = () => (this.state.cursor = place);
      return element("button", {
        class: place === state.cursor ? "tile cursor" : "tile", role: "checkbox", "data-image": image, title: facts?.name,
        "aria-checked": String(state.picked.includes(image) !== this.areTicked), tabindex: place === state.cursor ? 0 : -1,
        onclick: () => (frame(), this.toggle([image])),
        oncontextmenu: (event) => (event.preventDefault(), enqueue(() => showLarge(image))),
      }, picture(image), lines.length > 0 && element("span", { class: "caption" }, lines));
    };
    const subject = state.page.join();
    return element("div", { class: this.areTicked ? "tiles" : "tiles plain", "data-subject": subject }, state.page.map(tile));
  }

  /** Move the cursor by an arrow, or pick its image by the space bar. */
  walk(event) {
    const columns = getComputedStyle(select(".tiles")).gridTemplateColumns.split(" ").length;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns, " ": 0 }[event.key];
    if (step === undefined || (step === 0 && event.target.matches("a, input, button:not(.tile)"))) return;
    event.preventDefault();
    if (this.state.page[this.state.cursor + step] !== undefined) this.state.cursor += step;
    if (step === 0) this.toggle([this.framed]);
    this.visit.repaint();
    select(".tile.cursor").focus();
  }
}

export function labelLine({ label, is_guess: isGuess }) {
  return element("span", { class: isGuess ? "note" : "said" }, isGuess ? `${label}?` : label);
}

export const nameLine = ({ name }) => element("span", { class: "note" }, fileName(name));
