// Calls the gateway that served the page. The key lives in this module's memory and nowhere else.

const READ_PATIENCE_MS = 8000;
const POLL_MS = 2000;

let key = "";

/** @param {string} given */
export function setKey(given) {
  key = given;
}

export class Refusal extends Error {
  /** @param {number} status @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** What to tell the operator. @param {unknown} error */
export function explain(error) {
  const text = error instanceof Refusal ? error.message : "the gateway is not answering";
  return `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;
}

/**
 * A number too long for a float stays as it was written.
 * @param {string} _name @param {unknown} value @param {{source?: string}} [context]
 */
function exactly(_name, value, context) {
  const isLong = typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
  return isLong ? (context?.source ?? value) : value;
}

/**
 * @param {string} path Below `/v1/`. It is relative, so a proxy may serve authbase under a prefix.
 * @param {RequestInit} init
 * @returns {Promise<any>}
 */
async function send(path, init) {
  const sentKey = key;
  const headers = { ...init.headers, authorization: `Bearer ${key}` };
  const reply = await fetch(`v1/${path}`, { ...init, headers, redirect: "error" });
  const text = await reply.text();
  if (reply.ok) return text ? JSON.parse(text, exactly) : null;
  if (reply.status === 401 && sentKey === key) dispatchEvent(new Event("key-refused"));
  const isProblem = reply.headers.get("content-type") === "application/problem+json";
  throw new Refusal(reply.status, isProblem ? JSON.parse(text).detail : `error ${reply.status}`);
}

/** @param {string} path */
export function get(path) {
  return send(path, { signal: AbortSignal.timeout(READ_PATIENCE_MS) });
}

/**
 * It has no time limit: the reply comes when the work is done.
 * @param {string} path @param {object} body @param {Record<string, string>} headers
 */
export function post(path, body = {}, headers = {}) {
  // A browser resends a request whose idle connection turns out to be closed.
  const once = { "idempotency-key": crypto.getRandomValues(new Uint32Array(4)).join("-") };
  const json = { "content-type": "application/json", ...once, ...headers };
  return send(path, { method: "POST", body: JSON.stringify(body), headers: json });
}

/**
 * Calls `load` now, and again a while after each call has ended, as long as the tab is visible.
 * @param {AbortSignal} signal Ends it.
 * @param {() => Promise<void>} load
 */
export async function poll(signal, load) {
  while (!signal.aborted) {
    if (!document.hidden) await load();
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}
