// The answers so far, by class. Those that the model disputes come first.

import { counted, element, fill, thumbnail, write } from "./dom.js";
import { Fetched, site, state, titleOf } from "./server.js";

const fetched = new Fetched("review");

function tile(image, onPick) {
  const caption = image.guess ? `Model: ${titleOf(image.guess)}`
    : image.counted !== image.label ? `Counts as ${titleOf(image.counted)}` : "";
  const picture = thumbnail(image.id, { alt: image.name, loading: "lazy" });
  const button = element("button", { className: "tile", title: image.name, onclick: () => onPick(image) },
    picture, element("span", {}, caption));
  button.classList.toggle("disputed", Boolean(image.guess));
  return button;
}

function groups(images, onPick) {
  const labels = [...site.classes.map(({ name }) => name), site.none, site.unsure];
  const disputedFirst = images.toSorted((a, b) => Boolean(b.guess) - Boolean(a.guess));
  const byClass = labels.map((label) => disputedFirst.filter((image) => image.label === label));
  const disputes = (members) => members.filter(({ guess }) => guess).length;
  return byClass.filter((members) => members.length).sort((a, b) => disputes(b) - disputes(a))
    .map((members) => element("section", {},
      element("h3", {}, `${titleOf(members[0].label)} (${members.length})`),
      element("div", {}, ...members.map((image) => tile(image, onPick)))));
}

export function drawReview(onPick) {
  const found = fetched.current();
  const images = found?.images ?? [];
  const disputed = images.filter(({ guess }) => guess).length;
  const remark = state.phase === "check" ? "The model's guesses stay hidden."
    : `The model disputes ${counted(disputed, "answer")}, having learnt from the others. Often it is the model that is wrong.`;
  write("review-text", !found ? "The model is going over your answers…"
    : images.length ? `Pick an image to change its answer. ${remark}` : "There is no answer yet.");
  fill("groups", images, () => groups(images, onPick));
}
