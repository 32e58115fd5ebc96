// The server decides everything. This draws its state, and sends the answers.
// Names come from users' files, so they are only ever set as text.

const NONE_OF_THESE = -2, CANNOT_TELL = -3;
const MOST_KEYS = 10, MOST_ZOOM = 16;

const $ = (id) => document.getElementById(id);
const address = (path) => path + location.search;
const percent = (share) => `${Math.round(100 * share)}%`;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

let state = { phase: "opening", version: 0, notices: [] };
let site = null;
let isFinishing = location.hash === "#finish";
let isSending = false;
let problem = "", outage = "";
let view = { scale: 1, x: 0, y: 0 };
let preview = null;
let lastKey = "";
const keys = new Map();

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function shape(tag, attributes, text = "") {
  const made = document.createElementNS($("curve").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

// Screen readers repeat a status whenever it is set, so it is set only when it changes.
function write(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text;
}

// Talking to the server

async function ask(path, body) {
  const options = body ? { method: "POST", body: JSON.stringify(body) } : {};
  const response = await fetch(address(path), options).catch(() => null);
  outage = "";
  if (!response || response.status === 403) {
    outage = "The server has stopped: its terminal may say why. Every label counted here is saved. " +
      "Run the same command again, and open the link that it prints.";
    throw new Error("");
  }
  const answer = await response.json().catch(() => ({ error: "The server failed: see its terminal." }));
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

async function accept(fresh) {
  if (!site && fresh.next) drawSite(await ask("site"));
  if (fresh.version > state.version) state = fresh;
}

async function send(path, body) {
  if (isSending) return;
  isSending = true;
  try {
    await accept(await ask(path, body));
    problem = "";
  } catch (error) {
    problem = error.message && `Not saved. ${error.message}`;
  }
  isSending = false;
  draw();
}

async function poll() {
  await ask("state").then(accept).catch(() => {});
  draw();
  setTimeout(poll, 500);
}

function answer(answer) {
  // Nobody can label an image that has not appeared yet.
  if (!state.next?.length || !$("image").complete) return;
  send("answer", { phase: state.phase, id: $("image").dataset.id, answer });
  $("search").value = "";
  filterClasses();
}

function undo() {
  if (state.last) send("undo", { phase: state.phase, id: state.last.id });
}

// Drawing

function draw() {
  const isReady = Boolean(site && state.next);
  const step = !["check", "fixing"].includes(state.phase) ? "teach"
    : isFinishing && state.count ? "finish" : "check";
  for (const name of ["teach", "check", "finish"]) {
    $(`step-${name}`).ariaCurrent = name === step ? "step" : null;
  }
  write("alert", outage || problem || state.error || "");
  $("alert").hidden = !$("alert").textContent;
  $("waiting").hidden = isReady;
  $("labelling").hidden = !isReady || step === "finish";
  $("finishing").hidden = !isReady || step !== "finish";
  if (!isReady) drawWaiting();
  else if (step === "finish") drawFinish();
  else drawLabelling();
}

function drawWaiting() {
  const [task, done, total] = state.progress ?? [];
  write("waiting-title", state.phase === "fixing" ? "Saving the taught model" : "Reading the images");
  write("waiting-text", total ? `${task}: ${done.toLocaleString("en")} of ${total.toLocaleString("en")}`
    : "Each image passes through the model once, so the next start is quick.");
  if (total) $("progress").value = done / total;
  else $("progress").removeAttribute("value");
}

function drawSite(found) {
  site = found;
  write("site", site.name);
  const names = site.classes.map(({ name }) => name);
  const isSearched = names.length > MOST_KEYS;
  // A class that is named 7 has the key 7.
  const own = names.every((name) => /^\d$/.test(name)) ? names : [..."1234567890"];
  $("classes").replaceChildren(...site.classes.map(({ name, examples }, index) => {
    const pictures = examples.map((id) =>
      element("img", { loading: "lazy", alt: "", src: address(`image/${id}`) }));
    const button = element("button", { onclick: () => answer(index) },
      element("span", { textContent: name }), ...pictures);
    if (!isSearched) {
      button.prepend(element("kbd", { textContent: own[index] }));
      keys.set(own[index], button);
    }
    return button;
  }));
  $("classes").classList.toggle("many", names.length > 5);
  $("search").hidden = !isSearched;
  if (!isSearched) return;
  for (const key of document.querySelectorAll(".others kbd")) key.textContent = `Esc ${key.textContent}`;
  requestAnimationFrame(() => $("search").focus());
}

function filterClasses() {
  const typed = $("search").value.trim().toLowerCase();
  const names = site.classes.map(({ name }) => name.toLowerCase());
  const first = [(name) => name === typed, (name) => name.startsWith(typed), (name) => name.includes(typed)]
    .map((matches) => names.findIndex(matches)).find((index) => index >= 0);
  [...$("classes").children].forEach((button, index) => {
    button.hidden = !names[index].includes(typed);
    button.classList.toggle("first", Boolean(typed) && index === first);
  });
}

function drawLabelling() {
  const [current, ...coming] = state.next;
  if (current?.id !== $("image").dataset.id) {
    $("no-image").hidden = true;
    $("image").hidden = !current;
    Object.assign($("image"), current && { src: address(`image/${current.id}`), alt: current.name });
    if (current) $("image").dataset.id = current.id;
    else delete $("image").dataset.id;
    write("name", current?.name ?? "");
    zoom(0);
    for (const { id } of coming) new Image().src = address(`image/${id}`);
  }
  if (!current) showInstead("Every image is labelled.");
  $("undo").disabled = !state.last;
  write("last", state.last ? `Saved: ${state.last.label}, for ${state.last.name}` : "");
  const isTeaching = state.phase === "teach";
  write("count", `${counted(state.count, "label")} for ${isTeaching ? "teaching" : "checking"}`);
  $("teaching").hidden = !isTeaching;
  $("checking").hidden = isTeaching;
  if (isTeaching) drawTeaching();
  else drawChecking();
  const [summary, list] = $("notices").children;
  $("notices").hidden = !state.notices.length;
  if (list.children.length !== state.notices.length) {
    summary.textContent = counted(state.notices.length, "note");
    list.replaceChildren(...state.notices.map((text) => element("li", { textContent: text })));
  }
}

function showInstead(text) {
  $("image").hidden = true;
  $("no-image").hidden = false;
  write("no-image", text);
}

function drawTeaching() {
  const points = state.curve ?? [];
  const most = points.at(-1)?.[0] ?? 10;
  const x = (labels) => 46 + 200 * labels / most, y = (share) => 132 - 122 * share;
  $("curve").replaceChildren(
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
  );
  write("gain", points.length
    ? `Right on the images that you labelled: ${percent(points[0][1])} at first, and ` +
      `${percent(points.at(-1)[1])} now, cross-validated. They were picked as hard ones, so this ` +
      "is not the site's accuracy."
    : "The model learns after every ten labels, and this curve shows what they gain.");
  let advice = ", so more are likely to help.";
  if (state.settled) advice = ", so more would gain little. It is time to check it.";
  if (state.settled === null) advice = ". They are too few to stop at.";
  write("advice", !points.length ? ""
    : `The latest labels changed ${percent(state.changed)} of the model's answers${advice}`);
  $("fix").classList.toggle("primary", Boolean(state.settled) || !state.next.length);
}

function drawChecking() {
  const { low, high, text, labels } = state.range ?? { low: 0, high: 1, text: "0–100%" };
  write("range", text);
  Object.assign($("band").style, { left: percent(low), width: percent(high - low) });
  write("range-text", labels ? `The accuracy, with 95% confidence, from ${counted(labels, "label")}.`
    : "The certified accuracy. Its range narrows with every five labels.");
  $("finish").disabled = !state.count;
}

const asked = () => $("accuracy").value / 100;

async function drawPreview() {
  const wanted = preview = `${asked()} ${state.count}`;
  const found = await ask("preview", { accuracy: asked() }).catch((error) => {
    problem = error.message;
  });
  if (!found || wanted !== preview) return;
  const { share } = found;
  $("referred-column").hidden = share === null;
  write("headline", found.headline);
  $("accepted").style.width = percent(share ?? 0);
  $("split").hidden = share === null;
  write("accepted-text", share === null ? "" : `${percent(share)} accepted`);
  write("referred-text", share === null ? "" : `${percent(1 - share)} referred to a person`);
  $("findings").replaceChildren(...found.lines.map((text) => element("li", { textContent: text })));
  $("class-rows").replaceChildren(...found.rows.map((cells) =>
    element("tr", {}, ...cells.map((text) => element("td", { textContent: text })))));
}

function drawFinish() {
  write("asked", percent(asked()));
  if (preview?.split(" ")[1] !== `${state.count}`) drawPreview();
  // Files that were written for another accuracy, or from other labels, are not offered.
  const isCurrent = state.issued?.accuracy === asked() && state.issued.labels === state.count;
  $("issue").disabled = Boolean(state.issuing);
  $("issue").classList.toggle("primary", !isCurrent);
  write("issued", state.issuing ? "Writing. The ONNX file is checked on real images, which may take a minute."
    : isCurrent ? `Both files are also in ${site.run}, which is now an ordinary run.` : "");
  for (const link of $("downloads").children) {
    link.href = address(`download/${link.dataset.file}`);
    link.hidden = !isCurrent || !state.downloads.includes(link.dataset.file);
  }
}

function setFinishing(value) {
  isFinishing = value;
  history.replaceState(null, "", location.search + (value ? "#finish" : ""));
  draw();
  if (value) $("accuracy").focus();
}

// Zoom

function zoom(factor, dx = 0, dy = 0) {
  const scale = Math.min(Math.max(view.scale * factor, 1), MOST_ZOOM);
  const within = (offset, side) => {
    const limit = side * (scale - 1) / 2;
    return Math.min(Math.max(offset, -limit), limit);
  };
  const grown = scale / view.scale, frame = $("frame");
  view = {
    scale,
    x: within(view.x * grown + dx, frame.clientWidth),
    y: within(view.y * grown + dy, frame.clientHeight),
  };
  $("image").style.transform = `translate(${view.x}px, ${view.y}px) scale(${scale})`;
  $("image").classList.toggle("zoomed", scale > 1);
}

function zoomAt(event, factor) {
  const box = $("frame").getBoundingClientRect();
  const x = event.clientX - box.left - box.width / 2, y = event.clientY - box.top - box.height / 2;
  if (view.scale * factor <= MOST_ZOOM) zoom(factor, x * (1 - factor), y * (1 - factor));
}

// Events

for (const [key, id] of Object.entries({
  n: "none", c: "unsure", u: "undo", "+": "zoom-in", "=": "zoom-in", "-": "zoom-out",
})) keys.set(key, $(id));
const ARROWS = { ArrowLeft: [60, 0], ArrowRight: [-60, 0], ArrowUp: [0, 60], ArrowDown: [0, -60] };

document.onkeydown = (event) => {
  if ($("labelling").hidden || $("confirm").open || event.ctrlKey || event.metaKey || event.altKey) return;
  const isEscaped = lastKey === "Escape";
  lastKey = event.key;
  if (event.target === $("search")) {
    if (event.key === "Enter") $("classes").querySelector(".first")?.click();
    if (event.key === "Escape") $("search").blur();
    return;
  }
  // Wherever the focus is, the letters of a class's name must not be taken for answers.
  if (!$("search").hidden && !isEscaped && /^[\p{L}\p{N}]$/u.test(event.key)) return $("search").focus();
  const button = keys.get(event.key.toLowerCase());
  if (event.key === "/") $("search").focus();
  else if (event.key in ARROWS && view.scale > 1) zoom(1, ...ARROWS[event.key]);
  else if (!button && !(event.repeat && event.key === "Enter")) return;
  else if (!event.repeat) button.click();  // A key that is held down must not label many images.
  event.preventDefault();
};

$("none").onclick = () => answer(NONE_OF_THESE);
$("unsure").onclick = () => answer(CANNOT_TELL);
$("undo").onclick = undo;
$("search").oninput = filterClasses;
$("zoom-in").onclick = () => zoom(2);
$("zoom-out").onclick = () => zoom(0.5);
$("image").onclick = (event) => view.scale === 1 && zoomAt(event, 2.5);
$("frame").onpointermove = (event) => event.buttons && zoom(1, event.movementX, event.movementY);
$("frame").onwheel = (event) => {
  event.preventDefault();
  zoomAt(event, event.deltaY < 0 ? 1.2 : 1 / 1.2);
};
$("image").onerror = () => showInstead(
  `${$("name").textContent} cannot be read: it may have been moved or damaged. ` +
  "Restore it and reload this page, or answer “cannot tell”.");
$("fix").onclick = () => {
  $("confirm").returnValue = "no";
  $("confirm").showModal();
};
$("confirm").onclose = () => $("confirm").returnValue === "yes" && send("fix", {});
$("finish").onclick = () => setFinishing(true);
$("back").onclick = () => setFinishing(false);
$("accuracy").oninput = draw;
$("accuracy").onchange = drawPreview;
$("issue").onclick = () => send("issue", { accuracy: asked() });

poll();
