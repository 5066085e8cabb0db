// Showing only the images that have some values in the user's own columns.

import { closeButton, openDialog } from "./dialogs.js";
import { button, element, note, number, row, select } from "./elements.js";
import { get } from "./server.js";

const FILTERED_SCREENS = ["overview", "class", "list", "slips"];
const wanted = new Map(JSON.parse(sessionStorage.getItem("filter") ?? "[]"));
const shownAs = (value) => value || "(empty)";

/** Add the filter to the path of a screen's view. */
export function filtered(path) {
  const query = new URLSearchParams([...wanted].flatMap(([field, value]) => [["field", field], ["value", value]]));
  return wanted.size ? `${path}${path.includes("?") ? "&" : "?"}${query}` : path;
}

function redraw() {
  sessionStorage.setItem("filter", JSON.stringify([...wanted]));
  dispatchEvent(new HashChangeEvent("hashchange"));
}

export function showFilter(screen) {
  const remove = (field) => () => (wanted.delete(field), redraw());
  const chips = [...wanted].map(([field, value]) => button(`${field}: ${shownAs(value)} ✕`, null, remove(field), { title: "Remove this filter" }));
  const scope = FILTERED_SCREENS.includes(screen) ? "Only these images are shown and counted. A name or a split is for the whole class." : "This screen is about all images.";
  select("#filters").replaceChildren(...chips, note(scope));
  select("#filters").hidden = !wanted.size;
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
    const choose = (value) => () => (wanted.set(field, value), redraw());
    const more = found.count - found.values.length;
    values.replaceChildren(
      ...found.values.map(([value, size]) => button([shownAs(value), element("span", { class: "note" }, ` ${number(size)}`)], null, choose(value))),
      note(more ? `Type to find the other ${number(more)}.` : found.count ? "" : "No value holds that."),
    );
  }

  input.oninput = listValues;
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
