// Before a check, its plan. After it, the result and the files.

import { $, address, confirmed, counted, element, fill, items, percent, write } from "./dom.js";
import { isSending, send, state } from "./server.js";

const wanted = () => $("wanted").value / 100;
let askedFor = null;

export function resetPlan() {
  askedFor = null;
}

function askForPlan() {
  askedFor = wanted();
  send("plan", { accuracy: askedFor });
}

export function drawPlan() {
  if (askedFor === null) askForPlan();
  const proposal = state.proposal?.accuracy === wanted() ? state.proposal : null;
  const [task, done, total] = state.task ?? [];
  const working = total ? `${task}: ${done} of ${total}` : "Working out what that takes…";
  write("wanted-text", percent(wanted()));
  fill("plan", !proposal ? [working] : proposal.refusal ? [proposal.refusal] : proposal.lines, items);
  $("plan").classList.toggle("refused", Boolean(proposal?.refusal));
  $("begin").disabled = !proposal || Boolean(proposal.refusal);
}

function askForAccuracy() {
  send("finish", { accuracy: $("accuracy").value / 100 });
}

export function drawFinish() {
  const { result, progress, downloads, accuracy } = state;
  const isCertified = progress?.outcome === "certified";
  $("asking").hidden = state.is_planned;
  if (!isSending() && !$("accuracy").matches(":active")) $("accuracy").value = Math.round(100 * (accuracy ?? 0.9));
  write("asked", accuracy || $("accuracy").matches(":active") ? percent($("accuracy").value / 100) : "None");
  drawResult(result);

  $("issue").hidden = downloads.length > 0;
  $("issue").disabled = state.is_issuing || !result;
  $("issue").classList.toggle("primary", isCertified || accuracy === null);
  write("issue", isCertified ? "Write the statement and the model" : "Write the statement");
  write("issued", issued(isCertified));
  for (const link of document.querySelectorAll("[data-file]")) {
    link.href = address(`download/${link.dataset.file}`);
    link.hidden = !downloads.includes(link.dataset.file);
  }
  $("back").classList.toggle("primary", progress?.outcome === "needs_more_labels");
  $("teach-more").classList.toggle("primary", progress?.outcome === "needs_teaching");
  $("again").hidden = !state.is_planned || isCertified || !result;
  for (const id of ["back", "teach-more", "again", "accuracy"]) $(id).disabled = state.is_issuing;
}

function issued(isCertified) {
  const { result, downloads, run } = state;
  if (state.is_issuing) return "Writing. An ONNX file is checked on real images, which may take a minute.";
  if (!result) return "";
  if (downloads.length === 2) return `Both files are also in ${run}, which is an ordinary run. ${result.stored}`;
  if (isCertified) return `${result.stored} Writing the files stores the promise above.`;
  const where = downloads.length ? `The statement is also in ${run}. ` : "";
  return `${where}Without a promise, no ONNX file is written. ${result.stored}`;
}

function drawResult(result) {
  const { headline, share = null, lines = [], title = "", columns = [], rows = [] } = result ?? {};
  write("headline", headline ?? (state.problem || "Working out the result…"));
  $("split").hidden = share === null;
  $("accepted").style.width = percent(share ?? 0);
  write("accepted-text", share === null ? "" : `${percent(share)} accepted`);
  write("referred-text", share === null ? "" : `${percent(1 - share)} referred to a person`);
  fill("findings", result && state.late ? [...lines, state.late] : lines, items);
  $("by-class").hidden = !result;
  write("table-title", title);
  const row = (tag, cells) => element("tr", {}, ...cells.map((text) => element(tag, {}, ...unbroken(text))));
  fill("class-columns", columns, () => [row("th", columns)]);
  fill("class-rows", rows, () => rows.map((cells) => row("td", cells)));
}

// "3 of 4 (20–99%)" may break only before its range.
function unbroken(text) {
  const parts = text.match(/^(\d+ of \d+) (\(.*\))$/);
  return parts ? [element("span", {}, parts[1]), " ", element("span", {}, parts[2])] : [text];
}

$("wanted").oninput = drawPlan;
$("wanted").onchange = askForPlan;
$("begin").onclick = () => send("begin", { accuracy: wanted() });
$("measure").onclick = () => send("begin", { accuracy: null });
$("back-to-teaching").onclick = () => send("teach_more");
$("accuracy").oninput = () => write("asked", percent($("accuracy").value / 100));
$("accuracy").onchange = askForAccuracy;
// A click on the knob changes no value, yet chooses the accuracy at which it rests.
$("accuracy").onclick = () => state.accuracy === null && !isSending() && askForAccuracy();
$("replan").onclick = () => send("check_again");
$("issue").onclick = () => send("issue");
$("teach-more").onclick = () => confirmed(
  "Teach more?",
  `Every label is kept, and this check's ${counted(state.count, "label")} will teach too. Its promise, statement ` +
  `and ONNX file are withdrawn. The next model needs a fresh check, for which the site has ` +
  `${counted(state.images_left, "image")} left.`,
  "Teach more", () => send("teach_more"));
$("again").onclick = () => confirmed(
  "Check another accuracy?",
  "This check is recorded as a failed attempt. The next one draws new images, and takes about twice the labels.",
  "Start again", () => send("check_again"));
