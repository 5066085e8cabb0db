// One class or cluster, as pages of thumbnails. Their order is fixed when it opens.

import { askName, previewSplit, showLarge } from "./dialogs.js";
import { alone, button, counted, element, hint, note, picture, row, titleOf } from "./elements.js";
import { act, get } from "./server.js";

const JUNK = 0;
const PAGE = 40;
let isLeastFirst = false;

export async function group(show, id, showsChecked = false) {
  const shown = await get(`groups/${id}`);
  const ordered = showsChecked ? shown.done : shown.open;
  let images = isLeastFirst ? ordered.toReversed() : ordered;
  let page = 0;
  const unticked = new Set();
  const reopen = () => group(show, shown.id, showsChecked);
  const onPage = () => images.slice(page * PAGE, (page + 1) * PAGE);
  const strays = () => onPage().filter((each) => unticked.has(each));
  let focused = 0;

  function settle(done) {
    const gone = new Set(done);
    images = images.filter((each) => !gone.has(each));
    page = Math.max(0, Math.min(page, Math.ceil(images.length / PAGE) - 1));
    draw();
  }

  async function accept() {
    const all = onPage();
    await act("answer", { rows: all.filter((each) => !unticked.has(each)), strays: strays(), target: shown.id });
    focused = 0;
    settle(all);
  }

  const chosen = () => (strays().length ? strays() : [onPage()[focused]]);

  async function move(target) {
    const rows = chosen();
    await act("answer", { rows, target });
    settle(rows);
  }

  async function rename(text) {
    await act("name", { group: shown.id, text });
    const now = await get(`groups/${shown.id}`);
    if (now.id !== shown.id) return void (location.hash = `#group/${now.id}`);
    shown.name = now.name;
    draw();
  }

  function turn(step) {
    page += step;
    focused = 0;
    draw();
  }

  function toggle(some) {
    const untick = some.some((each) => !unticked.has(each));
    for (const each of some) untick ? unticked.add(each) : unticked.delete(each);
    tiles.childNodes.forEach((tile, place) => (tile.ariaChecked = String(!unticked.has(onPage()[place]))));
    label();
  }

  function walk(event) {
    const columns = getComputedStyle(tiles).gridTemplateColumns.split(" ").length;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
    if (!step) return;
    event.preventDefault();
    tiles.children[focused + step]?.focus();
  }

  const tiles = element("div", { class: "tiles", onkeydown: walk });
  const acceptButton = button("", "Enter", accept, { class: "main" });
  const moveButton = button("", "v", () => askName(`Move ${counted(chosen().length, "image")} to`, "They join that class.", move));
  const junkButton = button("", "j", () => move(JUNK));

  function label() {
    const count = strays().length;
    acceptButton.textContent = count ? `Accept ${onPage().length - count}, reject ${count}` : `Accept all ${onPage().length}`;
    moveButton.textContent = count ? `Move the ${count} unticked…` : "Move this one…";
    junkButton.textContent = count ? `The ${count} unticked are junk` : "This one is junk";
  }

  function tile(image, place) {
    return element("button", {
      class: "tile", role: "checkbox", "aria-checked": String(!unticked.has(image)), "data-image": image,
      onclick: () => toggle([image]),
      onfocus: () => (focused = place),
      oncontextmenu: alone(() => showLarge(image)),
    }, picture(image));
  }

  function draw() {
    const pages = Math.ceil(images.length / PAGE);
    const name = () => askName(`Name ${titleOf(shown)}`, "That name exists, so the two will be merged.", rename, shown.name ?? "");
    const flip = () => ((isLeastFirst = !isLeastFirst), reopen());
    tiles.replaceChildren(...onPage().map(tile));
    label();
    show(
      row(
        element("h1", {}, titleOf(shown), element("span", { class: "note" }, ` ${counted(images.length, "image")} ${showsChecked ? "checked before" : "to check"}`)),
        shown.id !== JUNK && button(shown.name ? "Rename…" : "Name it…", "n", name, { class: shown.name ? null : "main" }),
        shown.id !== JUNK && button("Split…", "s", () => previewSplit(shown, reopen)),
        button(isLeastFirst ? "Show most typical first" : "Show least typical first", "t", flip),
        button(showsChecked ? "Show unchecked" : "Show checked", "k", () => group(show, shown.id, !showsChecked)),
      ),
      ...(pages
        ? [
            row(
              element("span", { class: "note grow" }, "Untick the images that do not belong, by a click or with the arrows and the space bar. Then accept the page."),
              button("Back", "b", () => turn(-1), { disabled: page === 0 }),
              `Page ${page + 1} of ${pages}`,
              button("Forward", "f", () => turn(1), { disabled: page + 1 === pages }),
            ),
            element("div", { class: "row steady" },
              acceptButton, moveButton, shown.id !== JUNK && junkButton,
              button("See it large", "l", () => showLarge(onPage()[focused]), { title: "Or by a right click" }),
              button("Tick all or none", "a", () => toggle(onPage()))),
            tiles,
          ]
        : [hint("Nothing is left here. ", element("a", { href: "#overview" }, "Choose the next one in the overview."))]),
    );
    focused = Math.min(focused, tiles.children.length - 1);
    tiles.children[focused]?.focus({ preventScroll: true });
  }

  draw();
}
