// The parts that views are made of.

import { explain, get, poll } from "./api.js";
import { el, update } from "./dom.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {"good" | "warn" | "bad" | "plain"} Tone */

const NOTICE_MS = 6000;
let noticeTimer = 0;

/** @param {Tone} tone @param {string} text */
export function badge(tone, text) {
  return el("span", { class: `badge ${tone}` }, text);
}

/** @param {string} title @param {Child[]} children */
export function card(title, ...children) {
  return el("section", { class: "card" }, el("h2", {}, el("bdi", {}, title)), ...children);
}

/** @param {Child[]} children */
export function note(...children) {
  return el("p", { class: "muted" }, ...children);
}

/**
 * @param {string} text
 * @param {string} subject Completes its name for a screen reader.
 * @param {() => unknown} action
 */
export function button(text, subject, action) {
  const name = `${text} ${subject}`;
  return el("button", { type: "button", "aria-label": name, "data-key": name, action }, text);
}

/**
 * @param {string[]} headers One that starts with `#` heads a column of numbers.
 * @param {Child[][]} rows
 */
export function table(headers, rows) {
  const kind = (/** @type {number} */ at) => headers[at].startsWith("#") && "number";
  const head = headers.map((text, at) =>
    el("th", { scope: "col", class: kind(at) }, text.replace("#", "")),
  );
  const body = rows.map((row) =>
    el("tr", {}, ...row.map((cell, at) => el("td", { class: kind(at) }, el("bdi", {}, cell)))),
  );
  const parts = [el("thead", {}, el("tr", {}, ...head)), el("tbody", {}, ...body)];
  return el("div", { class: "scroll" }, el("table", {}, ...parts));
}

/** @param {[string, Child][]} pairs */
export function facts(pairs) {
  const items = pairs.flatMap(([name, value]) => [
    el("dt", {}, el("bdi", {}, name)),
    el("dd", {}, el("bdi", {}, value)),
  ]);
  return el("dl", {}, ...items);
}

/** Says why what follows is missing or out of date. @param {unknown} error */
export function trouble(error) {
  return el("p", { class: "problem", role: "alert" }, explain(error));
}

/**
 * An element that follows some GETs. If they fail, it says so above what it last showed.
 * @param {AbortSignal} signal
 * @param {string[]} paths
 * @param {(...replies: any[]) => Child[]} render
 */
export function live(signal, paths, render) {
  const [problem, content] = [el("div"), el("div", { class: "stack" }, note("Loading…"))];
  /** @type {unknown[] | undefined} */
  let replies;
  let latest = 0;
  const redraw = () => update(content, ...(replies ? render(...replies) : []));
  const reload = async () => {
    const turn = ++latest;
    const [result] = await Promise.allSettled([Promise.all(paths.map(get))]);
    if (turn !== latest) return;
    if (result.status === "fulfilled") replies = result.value;
    update(problem, result.status === "rejected" && trouble(result.reason));
    content.classList.toggle("stale", result.status === "rejected");
    redraw();
  };
  poll(signal, reload);
  return { element: el("div", {}, problem, content), reload, redraw };
}

/** @param {string} text */
function announce(text) {
  const notice = /** @type {HTMLElement} */ (document.getElementById("notice"));
  update(notice, text);
  clearTimeout(noticeTimer);
  noticeTimer = window.setTimeout(() => update(notice), NOTICE_MS);
}

/** @param {string} label @param {HTMLElement} control */
export function field(label, control) {
  return el("label", { class: "field" }, el("span", {}, label), control);
}

/** @param {(string | number)[]} values */
export function choice(values) {
  return el("select", { required: true }, ...values.map((value) => el("option", { value }, value)));
}

/**
 * Asks before a change, and stays open to show its progress or its refusal.
 * @param {object} change
 * @param {string} change.verb
 * @param {string} change.subject
 * @param {string} change.effect
 * @param {Child[]} [change.fields]
 * @param {() => Promise<unknown>} change.run
 * @param {string} change.done
 * @param {() => unknown} change.after
 */
export function confirmChange({ verb, subject, effect, fields = [], run, done, after }) {
  /** @type {HTMLButtonElement} */
  const cancel = el("button", { type: "button", action: () => dialog.close() }, "Cancel");
  const accept = el("button", { type: "submit", class: "primary" }, verb);
  const [title, outcome] = [`${verb} ${subject}?`, el("div")];
  const buttons = el("div", { class: "actions end" }, cancel, accept);
  const form = el(
    "form",
    {},
    el("h2", {}, title),
    el("p", {}, effect),
    ...fields,
    outcome,
    buttons,
  );
  const dialog = el("dialog", { "aria-label": title }, form);
  form.onsubmit = async (event) => {
    event.preventDefault();
    accept.disabled = true;
    update(cancel, "Close");
    update(outcome, note("Working. Closing this does not stop it."));
    try {
      await run();
      dialog.close();
      announce(done);
    } catch (error) {
      accept.disabled = false;
      update(outcome, trouble(error));
      if (dialog.open) cancel.focus();
      else announce(`${verb} ${subject} failed. ${explain(error)}`);
    }
    after();
  };
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  // The first control takes the focus: a field, or Cancel, and never the change itself.
  dialog.showModal();
}
