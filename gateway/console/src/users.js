// Finds a user, says why they are refused, and unlocks, disables or enables them.

import { get, post, Refusal } from "./api.js";
import { el, update } from "./dom.js";
import { moment, NOTHING, number, plain, sentence, words } from "./format.js";
import { badge, button, card, confirmChange, facts, note, table, trouble } from "./widgets.js";

/**
 * @typedef {{id: string, disabled: boolean, expires_at: string | null, aliases: string[],
 *   groups: string[], totp: boolean, attributes: Record<string, Record<string, unknown>>,
 *   login: {count: number, last_success: string | null, failures: number}}} User
 * @typedef {{id: string, usable: boolean, reasons: {code: string, detail: string}[],
 *   notes: string[]}} Explanation
 * @typedef {{commit_time: string, allowed: boolean, reason: string, method: string,
 *   source: string | null, key: string, gateway: string}} Login
 * @typedef {{events: Login[], next: string | null}} History
 */

const PAGE = 25;

/** @param {string} id */
function path(id) {
  return `users/${encodeURIComponent(id)}`;
}

/** @param {User} user @param {Explanation} explanation @param {() => unknown} after */
function changes({ id, disabled }, { reasons }, after) {
  /** @param {string} verb @param {string} effect @param {() => Promise<unknown>} run */
  const offer = (verb, effect, run) => {
    const done = `${verb.replace(/e?$/, "ed")} ${id}.`;
    return button(verb, id, () => confirmChange({ verb, subject: id, effect, run, done, after }));
  };
  // Without the condition, this would bring back a user who has just been deleted.
  const toggle = () => post(path(id), { disabled: !disabled }, { "if-match": "*" });
  return el(
    "div",
    { class: "actions" },
    reasons.some((reason) => reason.code === "locked") &&
      offer("Unlock", "Their count of failures starts again.", () => post(`${path(id)}/unlock`)),
    disabled
      ? offer("Enable", "They can log in again.", toggle)
      : offer("Disable", "They cannot log in, and their sessions end.", toggle),
  );
}

/** @param {Explanation} explanation */
function verdict({ usable, reasons, notes }) {
  const lines = reasons.map(({ code, detail }) => [badge("bad", words(code)), sentence(detail)]);
  if (usable) lines.push([badge("good", "Can log in")]);
  return el(
    "div",
    {},
    ...lines.map((line) => el("p", { class: "health" }, ...line)),
    ...notes.map((text) => note(text)),
  );
}

/** The reply holds the password's hash, which is never shown. @param {User} user */
function profile({ aliases, groups, expires_at, totp, login, attributes }) {
  /** @type {[string, import("./dom.js").Child][]} */
  const pairs = [
    ["Aliases", plain(aliases)],
    ["Groups", plain(groups)],
    ["Expires", expires_at ? moment(expires_at) : "never"],
    ["Second factor", totp ? "TOTP" : "none"],
    ["Logins", number(login.count)],
    ["Last login", moment(login.last_success)],
  ];
  for (const [family, columns] of Object.entries(attributes)) {
    for (const [name, value] of Object.entries(columns)) {
      pairs.push([`${family}:${name}`, plain(value)]);
    }
  }
  return facts(pairs);
}

/** @param {Login[]} events */
function history(events) {
  const rows = events.map((event) => [
    moment(event.commit_time),
    badge(event.allowed ? "good" : "bad", words(event.reason)),
    words(event.method),
    event.source ?? NOTHING,
    event.key,
    event.gateway,
  ]);
  const headers = ["Time", "Result", "Method", "Source", "Key", "Gateway"];
  return events.length > 0 ? table(headers, rows) : note("No logins are recorded.");
}

/**
 * Shows the outcome of the latest load only, however the replies overtake each other.
 * @param {HTMLElement} element
 */
function latestIn(element) {
  let latest = 0;
  return async (/** @type {() => Promise<import("./dom.js").Child[]>} */ load) => {
    const turn = ++latest;
    const children = await load().catch((error) => [trouble(error)]);
    if (turn === latest) update(element, ...children);
  };
}

export function usersView() {
  const [list, person] = [el("div", { class: "matches" }), el("div", { class: "stack" })];
  const [showList, showPerson] = [latestIn(list), latestIn(person)];

  /**
   * @param {string} name An ID or an alias.
   * @param {History} [shown] To go on from.
   * @returns {Promise<HTMLElement[]>}
   */
  async function describe(name, shown) {
    /** @type {Explanation} */
    const explanation = await get(`${path(name)}/explain`);
    const { id, reasons } = explanation;
    if (reasons.some(({ code }) => code === "unknown" || code === "deleted")) {
      return [card(id, verdict(explanation))];
    }
    const after = encodeURIComponent(shown?.next ?? "");
    /** @type {[User, History]} */
    const [user, page] = await Promise.all([
      get(path(id)),
      get(`${path(id)}/logins?limit=${PAGE}&after=${after}`),
    ]);
    const all = { events: [...(shown?.events ?? []), ...page.events], next: page.next };
    const reload = () => showPerson(() => describe(id));
    return [
      card(id, verdict(explanation), profile(user), changes(user, explanation, reload)),
      card(
        "History",
        history(all.events),
        all.next && button("Show older", "logins", () => showPerson(() => describe(id, all))),
      ),
    ];
  }

  /** @param {string} prefix */
  async function matches(prefix) {
    /** @type {{users: User[], next: string | null}} */
    const { users, next } = await get(`users?limit=${PAGE}&prefix=${encodeURIComponent(prefix)}`);
    const links = users.map(({ id }) => {
      const action = () => showPerson(() => describe(id));
      return el("button", { type: "button", "data-key": id, action }, el("bdi", {}, id));
    });
    const rest = next ? `The first ${PAGE}. Type more to narrow them.` : "";
    return [...links, note(users.length > 0 ? rest : "No ID starts with that.")];
  }

  const input = el("input", {
    type: "search",
    "aria-label": "ID, alias, or the start of an ID",
    placeholder: "ID, alias, or the start of an ID",
    autocomplete: "off",
    spellcheck: "false",
  });
  const form = el("form", { class: "search" }, input, el("button", { class: "primary" }, "Find"));
  form.onsubmit = (event) => {
    event.preventDefault();
    const name = input.value.trim();
    showList(() => matches(name));
    showPerson(async () => {
      // A browser would take these for steps in the path.
      if (name === "." || name === "..") throw new Refusal(400, "that is not an ID");
      return name ? describe(name) : [];
    });
  };
  showList(() => matches(""));
  return [el("div", { class: "finder" }, el("div", { class: "card" }, form, list), person)];
}
