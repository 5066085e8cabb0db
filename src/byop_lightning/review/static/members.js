// One class or cluster: naming it, and accepting its pages.

import { nameButton, previewSplit } from "./dialogs.js";
import { JUNK, button, counted, element, go, hint, link, row, showError } from "./elements.js";
import { filtered, filterKey, hiddenHint } from "./filter.js";
import { redraw } from "./screen.js";
import { act } from "./server.js";
import { Tiles, labelLine } from "./tiles.js";
import { work } from "./work.js";

const ADVICE = "Untick the images that do not belong, by a click or with the arrows and the space bar. Then accept the page.";

/** `part` is "latest" for the images of the latest batch alone. */
export async function members(visit, id, part = "") {
  const category = await visit.look(filtered(`classes/${id}${part === "latest" ? "/latest" : ""}`));
  if (category.is_gone) {
    await go("#overview");
    return showError("That cluster is gone, since its making was undone.");
  }
  visit.category = category;
  const showsChecked = work.options.checkedOf === location.hash;
  const key = `${location.hash} ${showsChecked} ${filterKey()}`;
  if (visit.tiles?.key !== key) visit.tiles = new Tiles(visit, key, { areTicked: true, classId: () => visit.category.id });
  const { tiles } = visit;
  const typicalFirst = showsChecked ? category.done : category.open;
  tiles.follow(work.options.isLeastFirst ? typicalFirst.toReversed() : typicalFirst);
  if (visit.hasMerged) tiles.fill();
  visit.hasMerged = false;
  await tiles.lookUp();

  // Another tab may have answered for an image on this page, and a refit may guess another class.
  const isSettled = (facts) => facts && !facts.is_guess && (!showsChecked || facts.class_id !== category.id);
  const captionOf = (facts) => [(facts.class_id !== category.id || isSettled(facts)) && labelLine(facts)];
  const open = () => tiles.state.page.filter((image) => !isSettled(tiles.facts.get(image)));

  async function rename(text, merges) {
    // A name vouches for typical images only, and so for none of a later page.
    const isTypical = !tiles.state.before.length && !work.options.isLeastFirst;
    const shown = isTypical ? open().filter((image) => !tiles.picked.includes(image)) : [];
    await act("name", { class_id: category.id, text, shown, merges });
    visit.hasMerged = merges;
    await redraw();
  }

  const change = (options) => async () => {
    Object.assign(work.options, options);
    await redraw();
  };
  const afresh = (then) => async () => {
    tiles.restart();
    await then();
  };

  visit.repaint = () => {
    const isJunk = category.id === JUNK;
    const typingNames = category.name === null && !tiles.picked.length;
    const facts = ` ${counted(tiles.size, "image")} ${part ? "of the latest batch " : ""}${showsChecked ? "checked before" : "to check"}`;
    const question = () => ({ title: `Name ${category.label}`, own: category, onName: rename });
    const { isLeastFirst } = work.options;
    const page = () => [
      row(element("span", { class: "note grow" }, ADVICE), tiles.pager()),
      element("div", { class: "row steady" },
        tiles.acceptButton(open(), () => category.id), tiles.moveButtons({ takesTyping: !typingNames, leave: true }), tiles.tools()),
      tiles.grid(captionOf),
    ];
    const nothing = () => hiddenHint(category.hidden) ?? hint("Nothing is left here. ", link("#overview", "Choose the next one in the overview."));
    visit.show(
      row(
        element("h1", {}, category.label, element("span", { class: "note" }, facts)),
        !isJunk && nameButton(category.name ? "Rename…" : "Name it…", "n", question, { class: category.name ? null : "main", "data-types": typingNames && "" }),
        !isJunk && button("Split…", "s", () => previewSplit(category, afresh(redraw))),
        button(isLeastFirst ? "Show most typical first" : "Show least typical first", "t", afresh(change({ isLeastFirst: !isLeastFirst }))),
        button(showsChecked ? "Show unchecked" : "Show checked", "k", change({ checkedOf: showsChecked ? null : location.hash })),
      ),
      tiles.size ? page() : nothing(),
    );
  };
  visit.repaint();
}
