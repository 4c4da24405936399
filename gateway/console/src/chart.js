// A line chart over time.

import { el, svg } from "./dom.js";
import { clock, number } from "./format.js";

/** @typedef {{name: string, tone: string, values: (number | null)[]}} Series */

/** The next of 1, 2, 5, 10, 20 and so on. @param {number} value */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 5].find((step) => value <= step * power) ?? 10);
}

/** A null leaves a gap, and a lone value a dot. @param {Series} series @param {number} top */
function line({ values }, top) {
  const steps = values.map((value, at) => {
    if (value === null) return "";
    const point = `${at} ${(100 - (100 * value) / top).toFixed(1)}`;
    return (values[at - 1] ?? null) === null ? `M${point}h0` : `L${point}`;
  });
  return steps.join("");
}

/**
 * @param {string} title
 * @param {string[]} times
 * @param {Series[]} series The first is drawn on top.
 */
export function chart(title, times, series) {
  const top = roundUp(Math.max(1, ...series.flatMap(({ values }) => values.map(Number))));
  const last = times.length - 1;
  const plot = svg(
    "svg",
    { viewBox: `0 0 ${last} 100`, preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("path", { class: "grid", d: [0, 50, 100].map((y) => `M0 ${y}H${last}`).join("") }),
    ...series.toReversed().map((it) => svg("path", { class: it.tone, d: line(it, top) })),
  );
  const latest = series.map(({ name, tone, values }) =>
    el("li", { class: tone }, el("b", {}, number(values[last])), ` ${name}`),
  );
  const axis = (/** @type {string} */ kind, /** @type {string[]} */ labels) =>
    el("div", { class: kind, "aria-hidden": "true" }, ...labels.map((it) => el("span", {}, it)));
  return el(
    "section",
    { class: "card" },
    el("div", { class: "heading" }, el("h2", {}, title), el("ul", { class: "legend" }, ...latest)),
    el(
      "div",
      { class: "chart" },
      axis("scale", [top, top / 2, 0].map(number)),
      plot,
      axis("times", [times[0], times[last >> 1], times[last]].map(clock)),
    ),
  );
}
