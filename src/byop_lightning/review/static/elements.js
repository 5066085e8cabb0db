// Making elements. Text only ever goes in as text nodes, so a name cannot become markup.

export const JUNK = 0;
export const select = (query) => document.querySelector(query);
export const number = (value) => value.toLocaleString("en");
export const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const interval = ([value, low, high]) => `${percent(value)} (${percent(low)} to ${percent(high)})`;

export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) made[name] = value;
    else if (value !== false && value != null) made.setAttribute(name, value);
  }
  made.append(...children.flat().filter((child) => child || child === 0));
  return made;
}

export const row = (...children) => element("div", { class: "row" }, ...children);
export const note = (...children) => element("p", { class: "note" }, ...children);
export const hint = (...children) => element("p", { class: "hint" }, ...children);
export const link = (href, text) => element("a", { href }, text);
export const cells = (tag, ...contents) => element("tr", {}, contents.map((each) => element(tag, {}, each)));

export function showError(message) {
  Object.assign(select("#error"), { textContent: message, hidden: !message });
}

const TIME_TO_SEE = 300;
const DOUBLE_CLICK = 600;
let isBusy = false;
let hasActed = false;
let lastAction = { key: null, time: -Infinity };

export const noteAction = () => (hasActed = true);

/** Whether a click is the second half of a double click whose first half has acted. */
export const isEcho = (event) => event.detail > 1 && (isBusy || performance.now() - lastAction.time < DOUBLE_CLICK);

/** Run one handler at a time. A key that comes meanwhile, or again at once, was meant for a screen that is gone. */
export function alone(handler) {
  return async (event) => {
    event.preventDefault();
    const key = event.currentTarget.dataset.key ?? "Enter";
    if (isBusy || (key === lastAction.key && performance.now() - lastAction.time < TIME_TO_SEE)) return;
    isBusy = true;
    hasActed = false;
    document.body.ariaBusy = "true";
    showError("");
    try {
      await handler(event);
    } finally {
      lastAction = { key, time: hasActed ? performance.now() : -Infinity };
      isBusy = false;
      document.body.ariaBusy = null;
    }
  };
}

export function button(text, key, handler, attributes = {}) {
  return element("button", { type: "button", "data-key": key, onclick: alone(handler), ...attributes }, text);
}

async function nameOf(image) {
  return (await (await fetch(`api/names/${image}`)).json()).id;
}

/** Show an image, or its name if it has no file. */
export function picture(image, size = "small") {
  const made = element("img", { class: "picture", loading: "lazy", alt: `Image ${image}`, src: `images/${size}/${image}` });
  made.onerror = async () => made.replaceWith(element("span", { class: "picture" }, await nameOf(image).catch(() => "")));
  return made;
}

export const strip = (images, kind = "") => element("div", { class: `strip ${kind}` }, images.map((each) => picture(each)));

export function caption(category) {
  const facts = ` ${counted(category.size, "image")}, ${number(category.checked)} checked`;
  const isNew = category.is_new && element("span", { class: "new" }, " new");
  return [element("b", {}, category.label), isNew, element("span", { class: "note" }, facts)];
}

export function card(category) {
  const progress = element("progress", { value: category.checked, max: category.size, "aria-label": "Checked" });
  return element("a", { class: "card", href: `#class/${category.id}` }, caption(category), strip(category.examples), progress);
}
