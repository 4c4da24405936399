// Builds and updates elements. Text only ever becomes text nodes: nothing here parses HTML.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | (() => unknown)>} Attributes */

/** Controls, and the characters that reorder or break a line. */
const UNSAFE = /[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu;

/** @param {string} text */
function printable(text) {
  return text.replace(UNSAFE, (unsafe) => `\\u{${unsafe.charCodeAt(0).toString(16)}}`);
}

/**
 * @template {HTMLElement | SVGElement} T
 * @param {T} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.onclick = () => void value();
    // The content security policy refuses the attribute, and allows the property.
    else if (name === "style") element.style.cssText = String(value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== undefined) element.setAttribute(name, String(value));
  }
  for (const child of children) {
    if (child instanceof Node) element.append(child);
    else if (child || child === 0) element.append(printable(String(child)));
  }
  return element;
}

/**
 * A function among the attributes handles clicks.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function el(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Gives `parent` these children, keeping the nodes that it can, and with them the focus and the
 * selection. A node is kept only for one with the same `data-key`.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function update(parent, ...children) {
  const focused = parent.contains(document.activeElement) ? document.activeElement : null;
  patchChildren(parent, el("div", {}, ...children));
  if (focused && !focused.isConnected) {
    const key = focused.getAttribute("data-key");
    const moved = key && parent.querySelector(`[data-key="${CSS.escape(key)}"]`);
    (moved instanceof HTMLElement ? moved : parent.closest("main"))?.focus({ preventScroll: true });
  }
}

/** @param {Element} shown @param {Element} wanted */
function patchChildren(shown, wanted) {
  const [olds, news] = [[...shown.childNodes], [...wanted.childNodes]];
  news.forEach((node, at) => {
    if (at < olds.length) patch(olds[at], node);
    else shown.append(node);
  });
  for (const surplus of olds.slice(news.length)) surplus.remove();
}

/** @param {ChildNode} shown @param {ChildNode} wanted */
function patch(shown, wanted) {
  if (!(shown instanceof HTMLElement && wanted instanceof HTMLElement)) {
    if (!shown.isEqualNode(wanted)) shown.replaceWith(wanted);
    return;
  }
  if (shown.tagName !== wanted.tagName || shown.dataset.key !== wanted.dataset.key) {
    shown.replaceWith(wanted);
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (name === "style") shown.style.cssText = value;
    else if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  shown.onclick = wanted.onclick;
  patchChildren(shown, wanted);
}
