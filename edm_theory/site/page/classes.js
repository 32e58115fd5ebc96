// The list of classes: their keys, the search among many, and adding one.

import { $, element, fill, hint, showLarger, thumbnail, write } from "./dom.js";
import { accept, ask, send, site } from "./server.js";

const DIGITS = [..."1234567890"];
const DOUBLE_CLICK_MS = 400;
const SHORTCUTS = { n: "none", c: "unsure", u: "undo" };

let choose;
let keys = [];
let lastClick = { time: -Infinity };

export const isSearched = () => site.classes.length > DIGITS.length;
// Beside a class that is named C, that key must not mean "cannot tell".
const needsAlt = () => isSearched() || site.classes.some(({ name }) => Object.hasOwn(SHORTCUTS, name.toLowerCase()));

// Without case or accents, so that "odem" finds "Ödem".
const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().trim();

// A class that is named 7 has the key 7, and one named 10 has 0. The others take what is left.
function keysOf(names) {
  const own = names.map(() => null);
  for (const number of [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10]) {
    const index = names.findIndex((name) => /^\d+$/.test(name) && Number(name) === number);
    const key = `${number % 10}`;
    if (index >= 0 && !own.includes(key)) own[index] = key;
  }
  const free = DIGITS.filter((key) => !own.includes(key));
  return own.map((key) => key ?? free.shift());
}

// The second half of a double click would answer for the next image, which nobody has seen.
export function once(action) {
  return (event) => {
    const button = event.currentTarget;
    const isQuick = button === lastClick.button && event.timeStamp - lastClick.time < DOUBLE_CLICK_MS;
    if (event.detail) lastClick = { button, time: event.timeStamp };
    if (event.detail && (isQuick || event.detail > 1)) hint("A double click counts once.");
    else action();
  };
}

// Nor may it press a button that the first half uncovered, by closing a dialog or changing the screen.
let firstHalf = null;
document.addEventListener("click", (event) => {
  const control = event.target.closest("button, a");
  if (event.detail === 1) firstHalf = control;
  if (event.detail > 1 && control && control !== firstHalf) {
    event.preventDefault();
    event.stopPropagation();
  }
}, true);

function row({ name, examples, unused }, index) {
  const button = element("button", { className: "class", onclick: once(() => chosen(name)) },
    ...(isSearched() ? [] : [element("kbd", {}, keys[index])]), element("span", {}, name));
  const pictures = examples.map((id) => element("button", {
    className: "example",
    ariaLabel: `See an example of ${name}`,
    tabIndex: -1,
    onclick: () => showLarger(id, `An example of ${name}`),
  }, thumbnail(id, { loading: "lazy" })));
  const removal = element("button", { className: "link", onclick: () => send("remove_class", { name }) }, "Remove");
  return element("div", {}, button, ...(unused ? [removal] : pictures));
}

export function drawClasses(onChoice) {
  choose = onChoice;
  keys = keysOf(site.classes.map(({ name }) => name));
  fill("classes", site.classes, (classes) => classes.map(row));
  $("classes").classList.toggle("many", site.classes.length > 5);
  $("search").hidden = !isSearched();
  for (const [key, id] of Object.entries(SHORTCUTS)) {
    $(id).firstChild.textContent = `${needsAlt() ? "Alt " : ""}${key.toUpperCase()}`;
  }
  filter();
}

function chosen(label) {
  if (choose(label)) clearSearch();
}

function clearSearch() {
  $("search").value = "";
  filter();
}

function filter() {
  const exact = $("search").value.trim();
  const typed = folded(exact);
  const names = site.classes.map(({ name }) => folded(name));
  const bestFirst = [
    site.classes.findIndex(({ name }) => name.toLowerCase() === exact.toLowerCase()),
    names.indexOf(typed),
    names.findIndex((name) => name.startsWith(typed)),
    names.findIndex((name) => name.includes(typed)),
  ];
  const first = typed ? bestFirst.find((index) => index >= 0) : undefined;
  [...$("classes").children].forEach((each, index) => {
    each.hidden = !names[index].includes(typed);
    each.classList.toggle("first", index === first);
  });
  $("no-match").hidden = !typed || first !== undefined;
  write("no-match", `No class matches “${exact}”. Esc shows them all.`);
}

// Whether the key was dealt with. Among many classes no letter is ever a shortcut by itself, since
// it may begin a name.
export function classKey(event) {
  const key = event.key.toLowerCase();
  const letter = /^[a-z]$/.test(key) ? key : event.code.replace("Key", "").toLowerCase();
  let button = null;
  if (event.altKey) {
    button = letter in SHORTCUTS && $(SHORTCUTS[letter]);
  } else if (!isSearched()) {
    const isShortcut = key in SHORTCUTS && !needsAlt();
    button = isShortcut ? $(SHORTCUTS[key]) : $("classes").children[keys.indexOf(key)]?.firstChild;
  } else if (key === "escape" && $("search").value) {
    clearSearch();
    return true;
  } else if (key === "enter" && event.target === $("search") && $("search").value.trim()) {
    if (!event.isComposing) $("classes").querySelector(".first .class")?.click();
    return !event.isComposing;
  } else if (/^([\p{L}\p{N}]|dead)$/u.test(key)) {
    $("search").focus();
  }
  if (button && !event.repeat) button.click();  // A key that is held down must not label many images.
  return Boolean(button);
}

$("search").oninput = () => {
  filter();
  $("classes").querySelector(".first")?.scrollIntoView({ block: "nearest" });
};
$("none").onclick = once(() => chosen(site.none));
$("unsure").onclick = once(() => chosen(site.unsure));
$("add").onclick = () => {
  $("new-class").value = $("search").value;
  write("adding-text", "The model learns it from the images that you give it, so label several.");
  $("adding").showModal();
};
$("adding-cancel").onclick = () => $("adding").close();
$("adding-form").onsubmit = async (event) => {
  event.preventDefault();
  try {
    await accept(await ask("add_class", { name: $("new-class").value }));
    $("adding").close();
    clearSearch();
    $("classes").lastChild.scrollIntoView({ block: "nearest" });
  } catch (error) {
    write("adding-text", error.message);
  }
};
