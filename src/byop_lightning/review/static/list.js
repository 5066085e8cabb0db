// Images of any classes, each with its label: those that followed an action, a search, and the like.

import { button, counted, element, hint, row } from "./elements.js";
import { filtered } from "./filter.js";
import { get, look } from "./server.js";
import { Tiles } from "./tiles.js";

export async function list(show, kind, argument = "") {
  const [path, title] = {
    followed: ["followed", "Changed by the last action"],
    search: [`search?text=${argument}`, `File names with “${decodeURIComponent(argument)}”`],
    like: [`like/${argument}`, "Most like the first image"],
    checked: ["checked", "The answers of the check, by class"],
  }[kind];
  const { images, count } = await look(filtered(`lists/${path}`));
  const facts = new Map(images.map((image) => [image.row, image]));

  function captionOf(image) {
    const { label, is_guess: isGuess } = facts.get(image);
    return element("span", { class: isGuess ? "note" : "said", title: isGuess ? `A guess: ${label}` : label }, isGuess ? `${label}?` : label);
  }

  async function onMoved(rows) {
    const query = new URLSearchParams(rows.map((each) => ["row", each]));
    for (const image of (await get(`lists/rows?${query}`)).images) facts.set(image.row, image);
    draw();
  }

  const tiles = new Tiles([...facts.keys()], { areTicked: false, draw, captionOf, onMoved });

  function draw() {
    const cut = count > images.length ? `, of which the first ${images.length} are shown` : "";
    const heading = element("h1", {}, title, element("span", { class: "note" }, ` ${counted(count, "image")}${cut}`));
    if (!count) return void show(row(heading), hint("There is no such image."));
    const openClass = () => (location.hash = `#class/${facts.get(tiles.onPage[tiles.cursor]).class_id}`);
    show(
      row(heading, tiles.pager()),
      element("div", { class: "row steady" }, tiles.moveButton, tiles.junkButton, button("Open its class", "k", openClass), tiles.tools()),
      tiles.fill(),
    );
    tiles.focus();
  }

  draw();
}
