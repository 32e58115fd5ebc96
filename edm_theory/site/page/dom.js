// Small helpers for drawing. Names come from users' files, so they are only ever set as text.

export const $ = (id) => document.getElementById(id);
export const address = (path) => path + location.search;
export const percent = (share) => `${Math.round(100 * share)}%`;
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const items = (lines) => lines.map((line) => element("li", {}, line));
export const thumbnail = (id, properties = {}) =>
  element("img", { alt: "", ...properties, src: address(`thumbnail/${id}`) });

// Screen readers repeat a status whenever it is set, so it is set only when it changes.
export function write(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text;
}

const filledFrom = new Map();

// Builds an element's children again only if `data` has changed, so that focus and scrolling stay.
export function fill(id, data, build) {
  const key = JSON.stringify(data);
  if (filledFrom.get(id) !== key) $(id).replaceChildren(...build(data));
  filledFrom.set(id, key);
}

const HINT_MS = 5000;
let hintTimer;

// Says why a key or a click did nothing.
export function hint(text) {
  write("hint", text);
  $("hint").hidden = false;
  clearTimeout(hintTimer);
  hintTimer = setTimeout(() => { $("hint").hidden = true; }, HINT_MS);
}

export function confirmed(title, text, yes, action) {
  write("confirm-title", title);
  write("confirm-text", text);
  write("confirm-yes", yes);
  $("confirm").returnValue = "no";
  $("confirm").onclose = () => $("confirm").returnValue === "yes" && action();
  $("confirm").showModal();
}

export function showLarger(id, title) {
  write("larger-title", title);
  $("larger-image").removeAttribute("src");  // Or the last picture would show until this one loads.
  $("larger-image").src = address(`image/${id}`);
  $("larger").showModal();
}
