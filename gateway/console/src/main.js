// Signs in and out, and shows the view that the address names.

import { explain, get, setKey } from "./api.js";
import { auditView } from "./audit.js";
import { clusterView } from "./cluster.js";
import { el, update } from "./dom.js";
import { regionsView } from "./regions.js";
import { tasksView } from "./tasks.js";
import { usersView } from "./users.js";

/** @type {[string, (signal: AbortSignal) => HTMLElement[]][]} */
const VIEWS = [
  ["Cluster", clusterView],
  ["Regions", regionsView],
  ["Users", usersView],
  ["Tasks", tasksView],
  ["Audit", auditView],
];

const IDS = ["nav", "view", "sign-in", "sign-in-problem", "sign-out", "notice"];
const [nav, view, form, problem, signOutButton, notice] = IDS.map(
  (id) => /** @type {HTMLElement} */ (document.getElementById(id)),
);
const keyInput = /** @type {HTMLInputElement} */ (document.getElementById("key"));
let shown = new AbortController();

/** @param {string} name */
function address(name) {
  return `#${name.toLowerCase()}`;
}

function showView() {
  shown.abort();
  shown = new AbortController();
  if (view.hidden) return;
  const [title, make] = VIEWS.find(([name]) => address(name) === location.hash) ?? VIEWS[0];
  const links = VIEWS.map(([name]) =>
    el("a", { href: address(name), "aria-current": name === title && "page" }, name),
  );
  update(nav, ...links);
  document.title = `${title} · authbase`;
  view.replaceChildren(el("h1", { class: "unseen" }, title), ...make(shown.signal));
  view.focus({ preventScroll: true });
}

/** @param {boolean} isSignedIn */
function setSignedIn(isSignedIn) {
  form.hidden = isSignedIn;
  for (const element of [nav, view, signOutButton]) element.hidden = !isSignedIn;
  showView();
}

/** Leaves neither the key nor any data in the page. @param {string} reason */
function signOut(reason) {
  setKey("");
  setSignedIn(false);
  document.querySelector("dialog")?.close();
  view.replaceChildren();
  update(notice);
  update(problem, reason);
  keyInput.focus();
}

form.onsubmit = async (event) => {
  event.preventDefault();
  const key = keyInput.value.trim();
  keyInput.value = "";
  if (!/^[!-~]+$/.test(key)) return signOut("That is not an API key.");
  setKey(key);
  try {
    // It needs the scope admin, and neither a master nor the regions.
    await get("cluster/zookeeper");
    setSignedIn(true);
  } catch (error) {
    signOut(explain(error));
  }
};
signOutButton.onclick = () => signOut("");
addEventListener("key-refused", () => signOut("The API key is unknown, or has been revoked."));
// The back button must not bring a signed-in page back from the browser's cache.
addEventListener("pagehide", () => signOut(""));
addEventListener("hashchange", showView);
keyInput.focus();
