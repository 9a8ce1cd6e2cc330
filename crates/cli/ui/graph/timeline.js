// Each attempt and each present wait, as a bar in time.

import { h } from "../dom.js";
import { duration, secondsSince } from "../format.js";
import { card, empty } from "../widgets.js";

/** @import { Instance } from "../types" */
/** @import { View } from "./view.js" */

const MOST_ROWS = 200;

/** @param {Instance} data @param {View} view */
export function timeline({ waiting }, view) {
  const past = view.attempts.map(({ node_id, sequence, status, started_at, seconds, attempt, execution, is_undo }) => ({
    id: node_id,
    sequence,
    status,
    seconds,
    start: Date.parse(started_at) / 1000,
    note: [is_undo && "undo", execution && `#${execution}`, attempt > 1 && `try ${attempt}`].filter(Boolean).join(" "),
  }));
  const present = waiting.map(({ node_id, since }) => ({
    id: node_id,
    sequence: null,
    status: view.steps.get(node_id)?.status ?? "waiting",
    seconds: secondsSince(since),
    start: Date.parse(since) / 1000,
    note: "",
  }));
  const rows = [...past, ...present].slice(-MOST_ROWS);
  if (!rows.length) return card("Timeline", null, empty("No attempts yet", "Each attempt at a step will appear here."));

  const first = Math.min(...rows.map((row) => row.start));
  const length = Math.max(...rows.map((row) => row.start + row.seconds - first), 0.001);
  const percent = (/** @type {number} */ seconds) => `${(seconds / length) * 100}%`;
  const buttons = rows.map(({ id, sequence, status, start, seconds, note }) => {
    const step = view.steps.get(id);
    const isChosen = id !== null && view.selected === id && view.sequence === sequence;
    return h(
      "button",
      {
        "data-status": status,
        title: status,
        "aria-pressed": String(isChosen),
        onclick: () => view.select(id, sequence),
      },
      h(
        "span",
        { class: "line" },
        h("span", { class: "caption" }, step ? (view.nameOf(step) ?? step.summary) : "to start"),
        h("small", {}, note),
      ),
      h("span", { class: "track" }, h("i", { style: `left: ${percent(start - first)}; width: ${percent(seconds)}` })),
      h("small", {}, duration(seconds)),
    );
  });
  const extent = `${rows.length === MOST_ROWS ? `the last ${MOST_ROWS}, over ` : ""}${duration(length)}`;
  return card("Timeline", h("span", { class: "muted" }, extent), h("div", { class: "timeline" }, buttons));
}
