// Making elements. Text only ever goes in as text nodes, so a name cannot become markup.

export const select = (query) => document.querySelector(query);
export const number = (value) => value.toLocaleString("en");
export const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const titleOf = (group) => group.name ?? `Cluster ${group.number}`;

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

let isBusy = false;

/** Run one handler at a time. A key that is pressed meanwhile was meant for a screen that is gone. */
export function alone(handler) {
  return async (event) => {
    event?.preventDefault();
    if (isBusy) return;
    isBusy = true;
    document.body.ariaBusy = "true";
    Object.assign(select("#error"), { hidden: true });
    try {
      await handler(event);
    } finally {
      isBusy = false;
      document.body.ariaBusy = null;
    }
  };
}

export function button(text, key, handler, attributes = {}) {
  return element("button", { type: "button", "data-key": key, onclick: alone(handler), ...attributes }, text);
}

export async function nameOf(image) {
  return (await (await fetch(`api/names/${image}`)).json()).id;
}

/** Show an image, or its name if it has no file. */
export function picture(image, size = "small") {
  const made = element("img", { class: "picture", loading: "lazy", alt: `Image ${image}`, src: `images/${size}/${image}` });
  made.onerror = async () => made.replaceWith(element("span", { class: "picture" }, await nameOf(image)));
  return made;
}

export const strip = (images, kind = "") => element("div", { class: `strip ${kind}` }, images.map((each) => picture(each)));

export function caption(group) {
  const numbered = group.name && group.number !== null ? `cluster ${group.number} · ` : "";
  const facts = ` ${numbered}${counted(group.size, "image")}, ${number(group.checked)} checked`;
  const isNew = group.is_new && element("span", { class: "new" }, " new");
  return [element("b", {}, titleOf(group)), isNew, element("span", { class: "note" }, facts)];
}
