// Showing only the images that have some values in the user's own columns.

import { closeButton, openDialog } from "./dialogs.js";
import { button, counted, element, go, hint, note, number, row, select } from "./elements.js";
import { get, withQuery } from "./server.js";
import { work } from "./work.js";

const FILTERED_SCREENS = ["overview", "class", "list", "slips"];
const shownAs = (value) => value || "(empty)";

/** Add the filter to the path of a screen's view. */
export const filtered = (path) => withQuery(path, { field: work.filter.map(([field]) => field), value: work.filter.map(([, value]) => value) });

export const filterKey = () => JSON.stringify(work.filter);
const without = (field) => work.filter.filter(([each]) => each !== field);

const setFilter = (pairs) => async () => {
  work.filter = pairs;
  await go.open();
};

/** Say that an empty screen is empty because of the filter, if it is. */
export function hiddenHint(count) {
  return count ? hint(`The filter hides ${counted(count, "image")} here. `, button("Remove the filter", "Enter", setFilter([]))) : null;
}

export function showFilter(screen) {
  const chips = work.filter.map(([field, value]) => button(`${field}: ${shownAs(value)} ✕`, "Backspace", setFilter(without(field)), { title: "Remove this filter" }));
  const scope = FILTERED_SCREENS.includes(screen) ? "Only these images are shown and counted. A name or a split is for the whole class." : screen === "check" ? "A new check samples only these images." : "This screen is about all images.";
  select("#filters").replaceChildren(...chips, note(scope));
  select("#filters").hidden = !work.filter.length;
}

export async function askFilter(chosen) {
  const { fields } = await get("fields");
  const field = chosen ?? fields[0];
  const input = element("input", { type: "search", placeholder: "Find a value", "aria-label": "Find a value" });
  const values = element("div", { class: "row", id: "values" });

  async function listValues() {
    const text = input.value;
    const found = await get(`values?${new URLSearchParams({ of: field, text })}`).catch((error) => ({ error }));
    if (text !== input.value) return;
    if (found.error) return values.replaceChildren(element("p", { class: "refusal" }, found.error.message));
    const choose = (value) => setFilter([...without(field), [field, value]]);
    const more = found.count - found.values.length;
    values.replaceChildren(
      ...found.values.map(([value, size]) => button([shownAs(value), element("span", { class: "note" }, ` ${number(size)}`)], null, choose(value))),
      note(more ? `Type to find the other ${number(more)}.` : found.count ? "" : "No value holds that."),
    );
  }

  input.oninput = listValues;
  input.onkeydown = (event) => event.key === "Enter" && !event.isComposing && values.querySelector("button")?.click();
  await listValues();
  openDialog(
    "",
    row(element("h1", {}, "Filter by a column"), closeButton("Cancel")),
    row(fields.map((each) => button(each, null, () => askFilter(each), { class: each === field ? "main" : null }))),
    row(input),
    values,
  );
  input.focus();
}
