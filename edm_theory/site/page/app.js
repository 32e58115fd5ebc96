// Which screen to show for the server's state.

import { $, write } from "./dom.js";
import { drawFinish, drawPlan, resetPlan } from "./finish.js";
import { drawLabelling } from "./labelling.js";
import { follow, outage, problem, send, site, state } from "./server.js";

const STEPS = { teach: "teach", fixing: "check", plan: "check", check: "check" };
const SCREENS = { waiting: drawWaiting, labelling: drawLabelling, planning: drawPlan, finishing: drawFinish };

function screen() {
  if (state.phase === "plan") return "planning";
  if (!state.next) return "waiting";
  // A result that left out the latest answers would mislead.
  return location.hash === "#finish" && state.count && state.unsealed === 0 ? "finishing" : "labelling";
}

function draw() {
  const shown = screen();
  if (shown !== "finishing" && shown !== "waiting" && location.hash) setHash("");
  if (shown !== "planning") resetPlan();
  const step = shown === "finishing" ? "finish" : STEPS[state.phase];
  for (const name of ["teach", "check", "finish"]) {
    $(`step-${name}`).ariaCurrent = name === step ? "step" : null;
  }
  write("site", site?.name ?? "");
  write("alert", outage || problem || state.error || "");
  $("alert").hidden = !$("alert").textContent;
  for (const name in SCREENS) $(name).hidden = name !== shown;
  SCREENS[shown]();
}

function drawWaiting() {
  const isStuck = state.phase === "stuck";
  $("try-again").hidden = !isStuck;
  $("progress").hidden = isStuck;
  if (isStuck) {
    write("waiting-title", "The job cannot go on yet");
    write("waiting-text", "Every label is saved. Mend what is named above, and try again.");
    return;
  }
  const [task, done, total] = state.task ?? [];
  write("waiting-title", state.phase === "fixing" ? "Saving the taught model" : "Reading the images");
  write("waiting-text", total ? `${task}: ${done.toLocaleString("en")} of ${total.toLocaleString("en")}`
    : "Each image passes through the model once, so the next start is quick.");
  if (total) $("progress").value = done / total;
  else $("progress").removeAttribute("value");
}

function setHash(hash) {
  history.replaceState(null, "", location.search + hash);
}

$("finish").onclick = async () => {
  if (!await send("finish")) return;
  setHash("#finish");
  draw();
  $("headline").focus();
};
$("try-again").onclick = () => send("try_again");
$("back").onclick = () => {
  setHash("");
  draw();
};

follow(draw);
