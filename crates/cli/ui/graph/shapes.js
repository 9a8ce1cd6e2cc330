// Which blocks stand for which steps.

import { h } from "../dom.js";
import { count, duration } from "../format.js";
import { redraw } from "../route.js";
import { mark } from "../widgets.js";
import { aside, box, frame, grid, parallel, series } from "./blocks.js";
import { MODIFIERS } from "./view.js";

/** @import { Instance, Step } from "../types" */
/** @import { Block } from "./blocks.js" */
/** @import { View } from "./view.js" */
/** @typedef {{data: Instance, view: View}} Scene */

const WIDTH = 224;
/** More branches than this go in a grid. */
const MOST_LANES = 3;
/** More steps than this are folded, and each click unfolds this many more. */
const MOST_STEPS = 12;
const TAGS_IN_ROW = 2;

/** @param {Step} step */
const state = ({ status }) => ({
  reached: status !== "pending" && status !== "skipped",
  passed: status === "completed",
});

/**
 * @param {Step} step @param {Scene} scene
 * @param {Step[]} around The retries, timeouts and expectations that wrap it, which are drawn as tags on it.
 * @param {string | null} role @returns {Block}
 */
export function shape(step, scene, around = [], role = step.role) {
  const children = scene.view.childrenOf(step);
  const all = (steps = children) => steps.map((child) => shape(child, scene));
  if (MODIFIERS.has(step.kind)) return shape(children[0], scene, [...around, step], role);
  if (!children.length) return leaf(step, scene, around, role);
  const framed = (/** @type {Block} */ inner) => frame(border(step, scene, around, role), inner, state(step));
  const plain = (/** @type {Block} */ inner) => (around.length || role || step.name ? framed(inner) : inner);
  switch (step.kind) {
    case "THEN":
      return plain(series(folded(children, scene)));
    case "JOIN":
      return children.length > MOST_LANES
        ? framed(grid(folded(children, scene)))
        : plain(parallel(all(), state(step).passed));
    case "RACE":
      return framed(parallel(all(), state(step).passed));
    case "IF": {
      const condition = children.length > 2 ? shape(children[0], scene) : leaf(step, scene, [], "condition");
      return plain(series([condition, parallel(all(children.slice(-2)), state(step).passed)]));
    }
    case "CATCH":
    case "WITH_UNDO": {
      // Without a frame, what covers several steps would seem to belong to the first.
      const [main, side] = all();
      const isOneStep = !scene.view.childrenOf(unwrapped(children[0], scene.view)).length;
      if (isOneStep) return plain(aside(main, side));
      return aside(framed(main), side);
    }
    default:
      return framed(series(all()));
  }
}

/** The step inside its retries, timeouts and expectations. @param {Step} step @param {View} view @returns {Step} */
const unwrapped = (step, view) => (MODIFIERS.has(step.kind) ? unwrapped(view.childrenOf(step)[0], view) : step);

/** In a long list, each run of steps with one status shows only its ends. @param {Step[]} steps @param {Scene} scene */
function folded(steps, scene) {
  const draw = (/** @type {Step[]} */ some) => some.map((step) => shape(step, scene));
  if (steps.length <= MOST_STEPS) return draw(steps);
  /** @type {Step[][]} */
  const runs = [];
  for (const step of steps) {
    if (runs.at(-1)?.[0].status === step.status) runs.at(-1)?.push(step);
    else runs.push([step]);
  }
  return runs.flatMap((run) => {
    const shown = scene.view.unfolded.get(run[0].id) ?? 1;
    if (run.length < shown + 3) return draw(run);
    const onclick = () => {
      scene.view.unfolded.set(run[0].id, shown + Math.max(shown, MOST_STEPS));
      redraw();
    };
    const text = `${count(run.length - shown - 1)} more ${run[0].status}`;
    const fold = h("button", { class: "fold", "data-status": run[0].status, onclick }, text);
    return [...draw(run.slice(0, shown)), box(fold, WIDTH, 52, state(run[0])), ...draw(run.slice(-1))];
  });
}

/** @param {Step} step @param {View} view */
const choosing = (step, view) => ({
  title: step.summary,
  "aria-pressed": String(view.selected === step.id),
  onclick: () => view.select(view.selected === step.id ? null : step.id),
});

/** @param {Step[]} around */
const tags = (around) => around.map((step) => h("span", { class: "tag" }, step.summary));

/** @param {Step} step @param {Scene} scene @param {Step[]} around @param {string | null} role */
function leaf(step, { view }, around, role) {
  // A reply that df.expect refused has failed, and a step that will be retried is waiting.
  const outer = around[0] ?? step;
  const status = step.status === "waiting" ? step.status : outer.status;
  const name = view.nameOf(step);
  const attempt = (step.attempt ?? 1) > 1 && `try ${step.attempt}`;
  const note = [attempt, duration(step.seconds) || (role === "undo" && status === "skipped" ? "not run" : status)]
    .filter(Boolean)
    .join(" · ");
  const title = [role, name ?? step.kind.replaceAll("_", " ").toLowerCase()].filter(Boolean).join(": ");
  const rows = around.flatMap((_, index) => (index % TAGS_IN_ROW ? [] : [around.slice(index, index + TAGS_IN_ROW)]));
  const element = h(
    "button",
    { class: "step", "data-key": step.id, "data-status": status, ...choosing(step, view) },
    h("span", { class: "line" }, mark(status), h("strong", {}, title), h("small", {}, note)),
    h("code", {}, step.summary),
    rows.map((row) => h("span", { class: "line" }, tags(row))),
  );
  return box(element, WIDTH, 52 + 23 * rows.length, state(outer));
}

/** @param {Step} step @param {Scene} scene @param {Step[]} around @param {string | null} role */
function border(step, { data, view }, around, role) {
  const items = data.progress.find((progress) => progress.node_id === step.id);
  const failed = items?.failed ? `, ${count(items.failed)} failed` : "";
  const caption = h(
    "button",
    { class: "line", ...choosing(step, view) },
    mark(step.status),
    h("span", { class: "caption" }, role && `${role}: `, step.summary, step.name && ` → ${step.name}`),
    tags(around),
    items && h("small", {}, `${count(items.done)} / ${count(items.total)}${failed}`),
  );
  const bar = items && h("progress", { max: items.total, value: items.done, "aria-label": "Items done" });
  return h("div", { class: "frame", "data-key": step.id }, caption, bar);
}
