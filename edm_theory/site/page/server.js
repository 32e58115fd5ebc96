// The server decides everything. This keeps its latest state, and sends it requests in order.

import { address } from "./dom.js";

const POLL_MS = 500;
// An answer that comes sooner after a change on the screen was meant for what was there before.
export const LEAST_LOOK_MS = 400;

export let state = { phase: "opening", version: 0, notices: [] };
export let site = null;
export let problem = "";
export let outage = "";

let redraw;
let isBusy = false;
let replacedAt = -Infinity;
const waiting = [];

export const isSending = () => isBusy;
// Whether another tab, or an edit of the file, has only just changed the image to label.
export const isJustReplaced = () => performance.now() - replacedAt < LEAST_LOOK_MS;

export async function ask(path, body) {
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

export async function accept(fresh) {
  if (fresh.classes_key && fresh.classes_key !== site?.key) {
    site = { ...await ask("classes"), key: fresh.classes_key };
  }
  if (fresh.version > state.version) {
    if (!isBusy && state.next?.length && fresh.next?.[0]?.id !== state.next[0].id) replacedAt = performance.now();
    state = fresh;
  }
  redraw();
}

// `body` may be a function, for a request that depends on those before it. It returns null to send
// nothing. The result says whether the server took the request.
export function send(path, body = {}) {
  return new Promise((resolve) => {
    waiting.push({ path, body, resolve });
    if (!isBusy) sendAll();
  });
}

async function sendAll() {
  isBusy = true;
  while (waiting.length) {
    const { path, body, resolve } = waiting.shift();
    const values = typeof body === "function" ? body() : body;
    try {
      if (values) await accept(await ask(path, values));
      problem = "";
      resolve(Boolean(values));
    } catch (error) {
      // What was to follow relied on this. An undo, say, would now take back a good answer.
      const dropped = waiting.splice(0);
      problem = error.message && `Not saved${dropped.length ? ", nor what followed" : ""}. ${error.message}`;
      for (const each of [{ resolve }, ...dropped]) each.resolve(false);
    }
  }
  isBusy = false;
  redraw();
}

export async function follow(draw) {
  redraw = draw;
  await ask("state").then(accept, draw).catch(reportError);
  setTimeout(follow, POLL_MS, draw);
}

// Something that the server works out on request, for the answers as they are now.
export class Fetched {
  constructor(path) {
    this.path = path;
    this.key = null;
    this.value = null;
    this.isAsking = false;
  }

  // Null until it is ready. It is asked for again whenever the page is drawn.
  current() {
    const key = `${state.phase} ${state.answers_key}`;
    if (key === this.key) return this.value;
    if (!this.isAsking) this.load(key);
    return null;
  }

  async load(key) {
    this.isAsking = true;
    const found = await ask(this.path).catch(() => null);
    this.isAsking = false;
    if (!found?.is_ready) return;
    this.key = key;
    this.value = found;
    redraw();
  }
}

// An answer as the page names it. The file spells "cannot tell" otherwise if a class has that name.
export function titleOf(label) {
  return label === site.none ? "none of these" : label === site.unsure ? "cannot tell" : label;
}
