// One image, with zoom.

import { $, address, write } from "./dom.js";

const MOST_ZOOM = 16;
const ARROWS = { ArrowLeft: [60, 0], ArrowRight: [-60, 0], ArrowUp: [0, 60], ArrowDown: [0, -60] };

let view = { scale: 1, x: 0, y: 0 };
const pointers = new Map();

export const shownId = () => $("image").dataset.id;
export const hasLoaded = () => $("image").complete;
export const isUnreadable = () => hasLoaded() && !$("image").naturalWidth;

export function showImage({ id, name }) {
  if (id === shownId()) return;
  $("no-image").hidden = true;
  Object.assign($("image"), { hidden: false, src: address(`image/${id}`), alt: name });
  $("image").dataset.id = id;
  write("name", name);
  zoom(0);
}

export function showText(text) {
  delete $("image").dataset.id;
  write("name", "");
  showInstead(text);
}

function showInstead(text) {
  $("image").hidden = true;
  $("no-image").hidden = false;
  write("no-image", text);
}

// Whether the key was one of the viewer's.
export function pan(key) {
  const isPanning = key in ARROWS && view.scale > 1;
  if (isPanning) zoom(1, ...ARROWS[key]);
  return isPanning;
}

function zoom(factor, dx = 0, dy = 0) {
  const scale = Math.min(Math.max(view.scale * factor, 1), MOST_ZOOM);
  const within = (offset, side) => {
    const limit = side * (scale - 1) / 2;
    return Math.min(Math.max(offset, -limit), limit);
  };
  const grown = scale / view.scale;
  view = {
    scale,
    x: within(view.x * grown + dx, $("frame").clientWidth),
    y: within(view.y * grown + dy, $("frame").clientHeight),
  };
  $("image").style.transform = `translate(${view.x}px, ${view.y}px) scale(${scale})`;
  $("image").classList.toggle("zoomed", scale > 1);
}

function zoomAt({ clientX, clientY }, factor) {
  const box = $("frame").getBoundingClientRect();
  const x = clientX - box.left - box.width / 2;
  const y = clientY - box.top - box.height / 2;
  if (view.scale * factor <= MOST_ZOOM) zoom(factor, x * (1 - factor), y * (1 - factor));
}

// One pointer drags, and two pinch.
function move(event) {
  const before = pointers.get(event.pointerId);
  if (!before) return;
  pointers.set(event.pointerId, event);
  const other = [...pointers.values()].find((pointer) => pointer !== event);
  if (!other) return zoom(1, event.clientX - before.clientX, event.clientY - before.clientY);
  const apart = ({ clientX, clientY }) => Math.hypot(clientX - other.clientX, clientY - other.clientY) || 1;
  zoomAt(other, apart(event) / apart(before));
}

$("zoom-in").onclick = () => zoom(2);
$("zoom-out").onclick = () => zoom(0.5);
$("image").onclick = (event) => view.scale === 1 && zoomAt(event, 2.5);
$("frame").onpointerdown = (event) => pointers.set(event.pointerId, event);
$("frame").onpointermove = move;
for (const ending of ["pointerup", "pointercancel", "pointerleave"]) {
  $("frame").addEventListener(ending, (event) => pointers.delete(event.pointerId));
}
$("frame").onwheel = (event) => {
  event.preventDefault();
  zoomAt(event, event.deltaY < 0 ? 1.2 : 1 / 1.2);
};
$("image").onerror = () => shownId() && showInstead(
  `${$("name").textContent} cannot be read: it may have been moved or damaged. ` +
  "Restore it and reload this page, or answer “cannot tell”.");
