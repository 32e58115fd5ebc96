// Labelling: one image at a time, many at once, or a review. An answer goes to what is on the screen.

import { classKey, drawClasses, once } from "./classes.js";
import { $, address, confirmed, counted, hint, write } from "./dom.js";
import { confirmByKey, drawGrid, relabel } from "./grid.js";
import { drawProgress } from "./progress.js";
import { drawReview } from "./review.js";
import { isJustReplaced, isSending, send, site, state, titleOf } from "./server.js";
import { hasLoaded, isUnreadable, pan, showImage, showText, shownId } from "./viewer.js";

const ZOOM_KEYS = { "+": "zoom-in", "=": "zoom-in", "-": "zoom-out" };

let mode = "one";
let modeOf = null;  // The phase in which it was chosen.
let correcting = null;

// Images that were picked out of a grid are asked one at a time, before the next grid.
function pane() {
  if (correcting || mode === "one" || (mode === "grid" && state.picked_out)) return "viewer";
  return mode;
}

function setMode(chosen, image = null) {
  mode = chosen;
  correcting = image;
  drawLabelling();
}

export function drawLabelling() {
  if (modeOf !== state.phase) [mode, modeOf, correcting] = ["one", state.phase, null];
  for (const name of ["one", "grid", "review"]) $(`mode-${name}`).ariaPressed = name === mode;
  for (const name of ["viewer", "grid", "review"]) $(name).hidden = name !== pane();
  $("mode-grid").hidden = $("add").hidden = state.phase !== "teach";
  $("keep").hidden = !correcting;
  $("labelling").dataset.pane = pane();
  write("question", question());
  drawClasses(choose);
  if (pane() === "grid") drawGrid();
  else if (pane() === "review") drawReview((image) => setMode("review", image));
  else drawViewer();
  drawLast();
  drawProgress();
}

function question() {
  if (correcting) return `You answered “${titleOf(correcting.label)}”. Which class is it?`;
  return { viewer: "Which class is this?", grid: "The class of those picked out", review: "The classes" }[pane()];
}

function drawViewer() {
  const [current, ...coming] = correcting ? [correcting] : state.next;
  if (!current) {
    return showText(state.phase === "check" ? "Every image of the sample has an answer."
      : `Every image for teaching has an answer. The check draws from ${counted(state.reserved, "other")}.`);
  }
  if (current.id !== shownId()) for (const { id } of coming) new Image().src = address(`image/${id}`);
  showImage(current);
}

function drawLast() {
  const { last } = state;
  $("undo").disabled = !last && !isSending();
  const text = last ? lastStep(last) : "";
  if (last?.removed && text !== $("last").textContent) hint(text);
  write("last", text);
}

function lastStep({ removed, images, label, name }) {
  if (removed) return `An edit of the file removed ${counted(removed, "answer")}. Undo takes it back.`;
  return images > 1 ? `Saved: ${counted(images, "answer")}` : `Saved: ${titleOf(label)}, for ${name}`;
}

// Why an answer cannot be taken now, if it cannot.
function obstacle(label) {
  if (pane() === "review") return "first pick the image whose answer you want to change";
  if (!shownId()) return "there is no image to label";
  if (isSending() || !hasLoaded()) return "its image had not appeared yet";
  if (isJustReplaced() && !correcting) return "the image had only just changed";
  if (isUnreadable() && label !== site.unsure) return "an image that cannot be read takes only “cannot tell”";
  return "";
}

// Whether the answer was taken.
function choose(label) {
  if (pane() === "grid") return relabel(label);
  const why = obstacle(label);
  if (why) {
    hint(`“${titleOf(label)}” was not saved: ${why}.`);
  } else if (correcting) {
    send("correct", { phase: state.phase, id: shownId(), label }).then((isSaved) => isSaved && setMode("review"));
  } else {
    send("answer", { phase: state.phase, labels: { [shownId()]: label } });
  }
  return !why;
}

function undo() {
  const { phase } = state;
  correcting = null;
  send("undo", () => state.last ? { phase, id: state.last.id } : null);
}

// Whether the key was dealt with.
function press(event) {
  if (classKey(event)) return true;
  const isOnButton = event.target.matches("button, summary");
  if (event.key === "Enter" && event.repeat) return true;
  if (event.key === "Enter" && pane() === "grid" && !isOnButton) confirmByKey();
  else if (event.key === "Escape" && correcting) setMode("review");
  else if (event.target === $("search") && $("search").value) return false;
  else if (event.key in ZOOM_KEYS) $(ZOOM_KEYS[event.key]).click();
  else return pan(event.key);
  return true;
}

document.onkeydown = (event) => {
  const isOurs = !$("labelling").hidden && !document.querySelector("dialog[open]");
  if (isOurs && !event.ctrlKey && !event.metaKey && press(event)) event.preventDefault();
};
// A button that kept the focus would answer again at the next Enter or space.
$("labelling").addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur(), true);

for (const name of ["one", "grid", "review"]) $(`mode-${name}`).onclick = () => setMode(name);
$("keep").onclick = () => setMode("review");
$("undo").onclick = once(undo);
$("fix").onclick = () => confirmed(
  "Stop teaching?",
  "Your next labels measure the model, and do not change it. You can come back and teach it more.",
  "Stop, and check", () => send("fix"));
