// What the viewer has chosen in an instance, which outlives each redraw.

import { redraw } from "../route.js";

/** @import { Instance, Step } from "../types" */

export class View {
  /** @param {string} id */
  constructor(id) {
    this.id = id;
    /** @type {string | null} The step whose details show. */
    this.selected = null;
    /** @type {number | null} The attempt that shows, if not the step's latest. */
    this.sequence = null;
    /** @type {Map<string, number>} How many steps of each folded run are drawn after all. */
    this.unfolded = new Map();
    this.zoom = 1;
    /** @type {Map<string | null, Step[]>} */
    this.children = new Map();
  }

  /** @param {string | null} id @param {number | null} [sequence] */
  select(id, sequence = null) {
    this.selected = id;
    this.sequence = sequence;
    redraw();
  }

  /** @param {Step} step */
  childrenOf(step) {
    return this.children.get(step.id) ?? [];
  }
}

let view = new View("");

/** @param {Instance} data */
export function viewOf({ instance, steps }) {
  if (view.id !== instance.id) {
    view = new View(instance.id);
    for (const step of steps) if (step.parent) view.children.set(step.parent, []);
    const causes = steps.filter((step) => step.status === "failed" && !view.children.has(step.id));
    if (instance.status === "failed") view.selected = causes[0]?.id ?? null;
  }
  view.children.clear();
  for (const step of steps) {
    if (!view.children.get(step.parent)?.push(step)) view.children.set(step.parent, [step]);
  }
  return view;
}
