// Many at once: images that the model takes for one class. Nothing is saved until they are confirmed.

import { once } from "./classes.js";
import { $, counted, element, fill, hint, showLarger, thumbnail, write } from "./dom.js";
import { Fetched, LEAST_LOOK_MS, isSending, send, titleOf } from "./server.js";

const fetched = new Fetched("grid");
let grid = null;
let changedAt = 0;
const pickedOut = new Set();
const relabelled = new Map();

function tile({ id, name }) {
  const picture = thumbnail(id, { alt: name, onload: drawGrid, onerror: drawGrid });
  const button = element("button", { className: "tile", onclick: once(() => toggle(id)) }, picture, element("span"));
  button.dataset.id = id;
  const larger = { className: "magnify", ariaLabel: `See ${name} larger`, onclick: () => showLarger(id, name) };
  return element("div", {}, button, element("button", larger, "+"));
}

function toggle(id) {
  if (!relabelled.delete(id) && !pickedOut.delete(id)) pickedOut.add(id);
  drawGrid();
}

const tiles = () => [...$("tiles").querySelectorAll(".tile")];
const hasLoaded = () => tiles().every((each) => each.firstChild.complete);

export function drawGrid() {
  const fresh = fetched.current();
  if (fresh !== grid) {
    grid = fresh;
    pickedOut.clear();
    relabelled.clear();
    changedAt = performance.now();
  }
  const images = grid?.images ?? [];
  fill("tiles", images, () => images.map(tile));
  for (const each of tiles()) {
    const { id } = each.dataset;
    const isUnreadable = each.firstChild.complete && !each.firstChild.naturalWidth;
    if (isUnreadable) {
      relabelled.delete(id);
      pickedOut.add(id);
    }
    each.ariaPressed = pickedOut.has(id) || relabelled.has(id);
    each.lastChild.textContent = isUnreadable ? "Cannot be read"
      : relabelled.has(id) ? titleOf(relabelled.get(id)) : pickedOut.has(id) ? "Picked out" : "";
  }
  write("grid-title", !grid ? "The model is learning…"
    : images.length ? `Are these all “${titleOf(grid.label)}”?`
    : "Every image for teaching has an answer.");
  $("accept").hidden = !images.length;
  $("accept").disabled = !hasLoaded();
  if (!images.length) return;
  const kept = images.length - pickedOut.size - relabelled.size;
  const others = relabelled.size ? `, and ${counted(relabelled.size, "other")}` : "";
  write("accept", `Save ${kept} as “${titleOf(grid.label)}”${others} (Enter)`);
}

// Gives the class to the images that are picked out, or else to the one under the pointer.
export function relabel(label) {
  const pointedAt = $("tiles").querySelector(".tile:focus-visible") ?? $("tiles").querySelector(".tile:hover");
  const ids = pickedOut.size ? [...pickedOut] : pointedAt ? [pointedAt.dataset.id] : [];
  if (!ids.length) hint("First pick out the images of that class, or point at one.");
  for (const id of ids) {
    pickedOut.delete(id);
    if (label === grid.label) relabelled.delete(id);
    else relabelled.set(id, label);
  }
  changedAt = performance.now();
  drawGrid();
  return true;
}

function confirm() {
  if (isSending() || !grid?.images.length || performance.now() - changedAt < LEAST_LOOK_MS) {
    return hint("Not saved: that came too soon. Look at the images, and confirm again.");
  }
  const answered = grid.images.filter(({ id }) => !pickedOut.has(id));
  const labels = Object.fromEntries(answered.map(({ id }) => [id, relabelled.get(id) ?? grid.label]));
  send("answer", { phase: "teach", labels, picked_out: [...pickedOut] });
}

export function confirmByKey() {
  if ($("accept").disabled) hint("Not saved: the images have not all appeared yet.");
  else confirm();
}

$("accept").onclick = once(confirm);
// A second Enter, after the one that closed a dialog, confirms nothing.
for (const dialog of document.querySelectorAll("dialog")) {
  dialog.addEventListener("submit", () => { changedAt = performance.now(); });
}
