// Each attempt and each present wait, as a bar in time.

import { h } from "../dom.js";
import { duration, secondsSince } from "../format.js";
import { card, empty } from "../widgets.js";

/** @import { Instance } from "../types" */
/** @import { View } from "./view.js" */

const MOST_ROWS = 200;

/** @param {Instance} data @param {View} view */
export function timeline({ steps, history, waiting }, view) {
  const byId = new Map(steps.map((step) => [step.id, step]));
  // A step that holds others only repeats their outcomes, unless it is the one that found fault.
  const shown = history.filter(
    ({ node_id, error }) => !view.children.has(node_id) || (error && byId.get(node_id)?.kind === "EXPECT"),
  );
  const past = shown.map(({ node_id, sequence, status, started_at, seconds, attempt, execution, is_undo }) => ({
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
    status: byId.get(node_id ?? "")?.status ?? "waiting",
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
    const step = byId.get(id ?? "");
    const isChosen = view.selected === id && view.sequence === sequence;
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
        h("span", { class: "caption" }, step?.name ?? step?.summary ?? "to start"),
        h("small", {}, note),
      ),
      h("span", { class: "track" }, h("i", { style: `left: ${percent(start - first)}; width: ${percent(seconds)}` })),
      h("small", {}, duration(seconds)),
    );
  });
  const extent = `${rows.length === MOST_ROWS ? `the last ${MOST_ROWS}, over ` : ""}${duration(length)}`;
  return card("Timeline", h("span", { class: "muted" }, extent), h("div", { class: "timeline" }, buttons));
}
