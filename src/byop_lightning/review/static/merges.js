// Pairs of classes that look alike, side by side.

import { button, caption, element, hint, note, row, strip } from "./elements.js";
import { act, look } from "./server.js";

export async function merges(show, place = 0) {
  const { pairs } = await look("merges");
  if (!pairs.length) return void show(hint("No pair is left to compare."));
  const [first, second] = pairs[place % pairs.length];
  const then = (name, body) => async () => {
    await act(name, body);
    await merges(show, place);
  };
  const side = (category) => element("a", { class: "card", href: `#class/${category.id}` }, caption(category), strip(category.examples, "wide"));
  show(
    element("h1", {}, "Are these one class?"),
    note("The most alike pair comes first. To merge any other two, give one of them the other's name."),
    row(
      button(`Yes, merge into ${second.label}`, "1", then("merge", { class_id: first.id, into: second.id, shown: first.examples }), { class: "main" }),
      button("No, they differ", "2", then("keep_apart", { first: first.id, second: second.id })),
      button("Skip", "s", () => merges(show, place + 1)),
    ),
    element("div", { class: "sides" }, side(first), side(second)),
  );
}
