// A small chart of activity over time.

import { h } from "./dom.js";
import { count } from "./format.js";

/** @import { Bucket, Measure } from "./types" */

/** The lowest round, even number that is at least `value`. @param {number} value */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 2)));
  return [2, 4, 6, 8, 10].map((step) => step * unit).find((top) => top >= value) ?? value;
}

/** Stacked bars. @param {Bucket[]} buckets @param {Measure[]} measures */
export function chart(buckets, measures) {
  const peak = Math.max(...buckets.map((bucket) => measures.reduce((sum, measure) => sum + bucket[measure], 0)));
  const top = ceiling(peak);
  const spansDays = Date.parse(buckets[buckets.length - 1].start_at) - Date.parse(buckets[0].start_at) > 2e8;
  const format = new Intl.DateTimeFormat(
    [],
    spansDays ? { weekday: "short", hour: "numeric" } : { timeStyle: "short" },
  );
  const time = (/** @type {Bucket} */ bucket) => format.format(new Date(bucket.start_at));
  const column = (/** @type {Bucket} */ bucket) =>
    h(
      "div",
      { title: `${time(bucket)}: ${measures.map((measure) => `${count(bucket[measure])} ${measure}`).join(", ")}` },
      measures.map((measure) => h("i", { "data-status": measure, style: `height: ${(bucket[measure] / top) * 100}%` })),
    );
  const ticks = [0, buckets.length >> 1, buckets.length - 1].map((index) => h("span", {}, time(buckets[index])));
  return h(
    "div",
    { class: "chart", role: "img", "aria-label": `${measures.join(" and ")} over time, at most ${peak}` },
    h(
      "div",
      { class: "scale" },
      [top, top / 2, 0].map((value) => h("span", {}, count(value))),
    ),
    h("div", { class: "bars" }, buckets.map(column)),
    h("div", { class: "ticks" }, ticks),
  );
}
