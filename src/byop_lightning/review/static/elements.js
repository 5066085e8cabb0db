// Making elements. Text only ever goes in as text nodes, so a name cannot become markup.

import { enqueueControl } from "./tasks.js";

export const JUNK = 0;
export const select = (query) => document.querySelector(query);
export const number = (value) => value.toLocaleString("en");
export const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const interval = ([value, low, high]) => `${percent(value)} (${percent(low)} to ${percent(high)})`;

const HANDLERS = ["run", "onclick", "onfocus", "onkeydown", "oncontextmenu", "onchange", "onsubmit"];

export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) made[name] = value;
    else if (value !== false && value != null) made.setAttribute(name, value);
  }
  made.append(...children.flat().filter((child) => child || child === 0));
  return made;
}

/** Make the children of `parent` like `children`, and keep each node that can stay, with its focus. */
export function morph(parent, children) {
  children.forEach((child, place) => {
    const old = parent.childNodes[place];
    const identity = (node) => [node.nodeName, node.dataset?.identity, node.getAttribute?.("src")].join();
    if (!old) return parent.append(child);
    if (identity(old) !== identity(child)) return old.replaceWith(child);
    if (child.nodeType === Node.TEXT_NODE) return void (old.data === child.data || (old.data = child.data));
    for (const name of HANDLERS) old[name] = child[name];
    if (child.hasAttribute("data-draws-itself")) return;
    for (const name of old.getAttributeNames()) if (!child.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of child.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    morph(old, [...child.childNodes]);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

/** Open a screen, and return once it is drawn. */
export async function go(hash) {
  history.pushState(null, "", hash);
  await go.open();
}

export const row = (...children) => element("div", { class: "row" }, ...children);
export const note = (...children) => element("p", { class: "note" }, ...children);
export const hint = (...children) => element("p", { class: "hint" }, ...children);
export const link = (href, text) => element("a", { href }, text);
export const cells = (tag, ...contents) => element("tr", {}, contents.map((each) => element(tag, {}, each)));

export function showError(message) {
  Object.assign(select("#error"), { textContent: message, hidden: !message });
}

/** Make a button. With the attribute data-answers, it is about the images on the screen. */
export function button(text, key, run, attributes = {}) {
  const onclick = ({ currentTarget, detail }) => {
    const isSecondClick = detail > 1 && currentTarget.hasAttribute("data-answers");
    // A button that kept the focus would take the next Enter, which is meant for the page.
    if (detail) currentTarget.blur();
    if (!isSecondClick) enqueueControl(() => currentTarget);
  };
  return element("button", { type: "button", "data-key": key, run, onclick, ...attributes }, text);
}

export const answerButton = (text, key, run, attributes = {}) => button(text, key, run, { "data-answers": "", ...attributes });

export function progressText({ title, seconds, step }) {
  const [name, done, total] = step ?? [];
  return step ? `${name}: ${number(done)} of ${number(total)}` : `${title}… ${seconds ? `${seconds} s` : ""}`;
}

/** Show how far a job is, or why it has failed. A job that has succeeded shows nothing. */
export function progress(job) {
  if (job?.error) return element("p", { class: "refusal" }, job.error);
  if (!job || job.is_done) return null;
  const bar = element("progress", { value: job.step?.[1], max: job.step?.[2] });
  return element("p", { class: "working", role: "status" }, bar, ` ${progressText(job)}`);
}

const withoutFile = new Map();

/** Show an image, or its name if it has no file. */
export function picture(image, size = "small") {
  if (withoutFile.has(image)) return element("span", { class: "picture" }, withoutFile.get(image));
  const made = element("img", { class: "picture", loading: "lazy", alt: `Image ${image}`, src: `images/${size}/${image}` });
  made.onerror = async () => {
    const reply = await fetch(`api/names/${image}`).catch(() => null);
    if (!reply?.ok) return;
    withoutFile.set(image, (await reply.json()).id);
    made.replaceWith(picture(image, size));
  };
  return made;
}

let preloaded = [];

/** Fetch the images that will be shown next. */
export function preload(small, large = []) {
  const fetched = (size) => (image) => Object.assign(new Image(), { src: `images/${size}/${image}` });
  const hasFile = (image) => !withoutFile.has(image);
  preloaded = [...large.filter(hasFile).map(fetched("large")), ...small.filter(hasFile).map(fetched("small"))];
}

export const fileName = (id, parts = 1) => id.split(/[\\/]/).slice(-parts).join("/");

export const strip = (images, kind = "") => element("div", { class: `strip ${kind}` }, images.map((each) => picture(each)));

export function caption(category) {
  const facts = ` ${counted(category.size, "image")}, ${number(category.checked)} checked`;
  const isNew = category.is_new && element("span", { class: "new" }, " new");
  return [element("b", {}, category.label), isNew, element("span", { class: "note" }, facts)];
}

export function card(category) {
  const bar = element("progress", { value: category.checked, max: category.size, "aria-label": "Checked" });
  return element("a", { class: "card", href: `#class/${category.id}` }, caption(category), strip(category.examples), bar);
}
