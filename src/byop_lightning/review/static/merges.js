// Pairs of classes that look alike, side by side.

import { answerButton, button, caption, element, hint, note, row, strip } from "./elements.js";
import { redraw } from "./screen.js";
import { act, withQuery } from "./server.js";

export async function merges(visit) {
  const { pairs } = await visit.look(withQuery("merges", { pair: visit.shown }));
  if (!pairs.length) return visit.show(element("h1", {}, "Merge"), hint("No pair is left to compare."));
  const keyOf = (pair) => pair.map((category) => category.id).sort().join();
  visit.skipped ??= new Set();
  if (pairs.every((pair) => visit.skipped.has(keyOf(pair)))) visit.skipped.clear();
  const pair = pairs.find((each) => !visit.skipped.has(keyOf(each)));
  const [first, second] = pair;
  visit.shown = [first.id, second.id];
  const then = (name, body) => async () => {
    await act(name, body);
    await redraw();
  };
  const skip = async () => {
    visit.skipped.add(keyOf(pair));
    visit.shown = [];
    await redraw();
  };
  const side = (category) => element("a", { class: "card", href: `#class/${category.id}` }, caption(category), strip(category.examples, "wide"));
  visit.show(
    element("h1", {}, "Are these one class?"),
    note("The most alike pair comes first. To merge any other two, give one of them the other's name."),
    row(
      answerButton(`Yes, merge into ${second.label}`, "1", then("merge", { class_id: first.id, into: second.id, shown: first.examples }), { class: "main" }),
      answerButton("No, they differ", "2", then("keep_apart", { first: first.id, second: second.id })),
      button("Skip", ".", skip),
    ),
    element("div", { class: "sides", "data-subject": keyOf(pair) }, side(first), side(second)),
  );
}
