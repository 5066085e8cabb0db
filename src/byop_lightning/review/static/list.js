// Images of any classes, each with its label: one's own answers, a search, and the like.

import { button, counted, element, go, hint, row } from "./elements.js";
import { filtered, filterKey, hiddenHint } from "./filter.js";
import { Tiles, labelLine, nameLine } from "./tiles.js";

export async function list(visit, kind, argument = "") {
  const isNewest = argument === "newest";
  const [path, title, ifEmpty] = {
    followed: ["followed", "Changed by the last action", "The last action changed no other image."],
    search: [`search?text=${argument}`, `File names with “${decodeURIComponent(argument)}”`, "No file's name or folder holds that."],
    like: [`like/${argument}`, "Most like the first image"],
    checked: ["checked", "The answers of the check, by class", "The check has no answer yet."],
    answers: [`answers/${argument}`, `Your answers, ${isNewest ? "the newest first" : "by class"}`, "You have given no answer yet."],
  }[kind];
  // A correction would change the list itself, so it is made once. Its labels stay current.
  if (!visit.tiles) {
    const { rows, hidden } = await visit.look(filtered(`lists/${path}`));
    Object.assign(visit, { hidden, tiles: new Tiles(visit, `${location.hash} ${filterKey()}`, { areTicked: false }) });
    visit.tiles.follow(rows);
  }
  const { tiles, hidden } = visit;
  await tiles.lookUp();

  visit.repaint = () => {
    const count = ` ${counted(tiles.size, "image")}${hidden ? `, and ${hidden} that the filter hides` : ""}`;
    const heading = element("h1", {}, title, element("span", { class: "note" }, count));
    if (!tiles.size) return visit.show(row(heading), hiddenHint(hidden) ?? hint(ifEmpty));
    const reorder = () => go(`#list/answers/${isNewest ? "by_class" : "newest"}`);
    visit.show(
      row(heading, kind === "answers" && button(isNewest ? "Sort by class" : "Show the newest first", "t", reorder)),
      row(element("span", { class: "note grow" }, "To correct a label, tick its image, and type the right class. A label with ? is a guess."), tiles.pager()),
      element("div", { class: "row steady" },
        tiles.moveButtons({ takesTyping: true, leave: false }),
        button("Open its class", "k", () => go(`#class/${tiles.facts.get(tiles.framed).class_id}`)), tiles.tools()),
      tiles.grid((facts) => [labelLine(facts), kind === "search" && nameLine(facts)]),
    );
  };
  visit.repaint();
}
