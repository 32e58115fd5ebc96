// Beside the images: what the labels have gained, or how far the check has come.

import { $, counted, fill, hint, items, percent, write } from "./dom.js";
import { state } from "./server.js";

let wasOver = false;

export function drawProgress() {
  const isTeaching = state.phase === "teach";
  write("count", `${counted(state.count, "label")} for ${isTeaching ? "teaching" : "checking"}`);
  $("teaching").hidden = !isTeaching;
  $("checking").hidden = isTeaching;
  if (isTeaching) drawTeaching();
  else drawChecking();
  $("notices").hidden = !state.notices.length;
  write("notices-title", counted(state.notices.length, "note"));
  fill("notices-list", state.notices, items);
}

function shape(tag, attributes, text = "") {
  const made = document.createElementNS($("curve").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

function curve(points) {
  const most = points.at(-1)?.[0] ?? 10;
  const x = (labels) => 46 + 200 * labels / most;
  const y = (share) => 132 - 122 * share;
  return [
    ...[0, 0.5, 1].flatMap((share) => [
      shape("line", { x1: x(0), x2: x(most), y1: y(share), y2: y(share) }),
      shape("text", { x: 38, y: y(share) + 4, "text-anchor": "end" }, percent(share)),
    ]),
    shape("polyline", { points: points.map(([labels, share]) => `${x(labels)},${y(share)}`).join(" ") }),
    ...points.flatMap(([labels, share]) => [
      shape("circle", { cx: x(labels), cy: y(share), r: 4 }),
      shape("text", { x: x(labels), y: 149, "text-anchor": "middle" }, labels),
    ]),
    shape("text", { x: x(most / 2), y: 166, "text-anchor": "middle" }, "Labels learnt from"),
  ];
}

function drawTeaching() {
  const { curve: points = [], advice = "", code } = state.gain ?? {};
  fill("curve", points, curve);
  write("gain", points.length
    ? `Right on the images that you labelled: ${percent(points[0][1])} at first, and ` +
      `${percent(points.at(-1)[1])} now, cross-validated. They were picked as hard ones, so this ` +
      "is not the site's accuracy."
    : "The model learns after every ten labels, and this curve shows what they gain.");
  write("advice", state.next.length || code === "falling" ? advice : "No image is left to teach with.");
  $("fix").classList.toggle("primary", code === "settled" || !state.next.length);
}

function drawChecking() {
  const { progress, goal, count } = state;
  const isOver = Boolean(progress) && !["needs_more_labels", "not_asked"].includes(progress.outcome);
  let band = { low: 0, high: 1, text: "0–100%", ...progress?.range };
  if (state.is_planned) {
    const done = goal ? Math.min(count / goal, 1) : Number(isOver);
    band = { low: 0, high: done, text: goal ? `${count} of ${goal}` : `${count}` };
  }
  write("figure", band.text);
  Object.assign($("band").style, { left: percent(band.low), width: percent(band.high - band.low) });
  $("band").classList.toggle("failed", isOver && progress.outcome !== "certified");
  write("figure-text", figureText());
  const opening = state.is_planned && state.unsealed === count
    ? `${percent(state.accuracy)} takes ${goal} labels, if the model makes no mistake.` : "";
  write("verdict", state.problem || progress?.verdict || opening);
  $("verdict").classList.toggle("over", isOver);
  // On a phone, the verdict is out of sight.
  if (progress && isOver && !wasOver && state.next.length) hint(progress.verdict);
  if (progress) wasOver = isOver;
  if (state.late.length > $("late").textContent.length) hint("This check keeps your first answer. The correction is saved for teaching.");
  write("late", state.late);
  $("late").hidden = !state.late;
  $("replan").hidden = !state.is_untouched;
  $("finish").hidden = state.is_untouched;
  $("finish").disabled = !count;
  $("finish").classList.toggle("primary", isOver || !state.next.length);
}

function figureText() {
  const { progress } = state;
  if (state.is_planned) {
    const score = progress ? ` The model got ${progress.right} of the first ${progress.labels} right.` : "";
    return `Labels toward a promise of ${percent(state.accuracy)}.${score}`;
  }
  return progress ? `The accuracy, with 95% confidence, from ${counted(progress.labels, "label")}.`
    : "The certified accuracy. Its range narrows as you label.";
}
