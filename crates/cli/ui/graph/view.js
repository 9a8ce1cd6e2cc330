// What the viewer has chosen in an instance, which outlives each redraw.

import { redraw } from "../route.js";

/** @import { Attempt, Instance, Step } from "../types" */

/** These wrap one step, and are shown as part of it. */
export const MODIFIERS = new Set(["RETRY", "EXPECT", "TIMEOUT"]);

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
    /** @type {Map<string | null, Step>} */
    this.steps = new Map();
    /** @type {Attempt[]} Those of steps that hold no others. The rest only repeat their outcomes. */
    this.attempts = [];
    this.hasScrolled = false;
  }

  /** @param {Instance} data */
  index({ steps, history }) {
    this.steps = new Map(steps.map((step) => [step.id, step]));
    this.children.clear();
    for (const step of steps) {
      if (!this.children.get(step.parent)?.push(step)) this.children.set(step.parent, [step]);
    }
    this.attempts = [];
    for (const attempt of history) {
      const { node_id, status, error, sqlstate, detail, hint } = attempt;
      const last = this.attempts.at(-1);
      if (!this.children.has(node_id)) this.attempts.push({ ...attempt });
      // An expectation or a timeout fails the attempt that it wraps.
      else if (
        error &&
        last &&
        this.modifiers(last.node_id).some((step) => step.id === node_id && step.kind !== "RETRY")
      ) {
        Object.assign(last, { status, error, sqlstate, detail, hint });
      }
    }
  }

  /** Innermost first. @param {string} id @returns {Step[]} */
  modifiers(id) {
    const parent = this.steps.get(this.steps.get(id)?.parent ?? null);
    return parent && MODIFIERS.has(parent.kind) ? [parent, ...this.modifiers(parent.id)] : [];
  }

  /** @param {Step} step */
  nameOf(step) {
    return [step, ...this.modifiers(step.id)].find((each) => each.name)?.name;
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
export function viewOf(data) {
  const isNew = view.id !== data.instance.id;
  if (isNew) view = new View(data.instance.id);
  view.index(data);
  if (isNew && data.instance.status === "failed") {
    view.selected = view.attempts.findLast((attempt) => attempt.error && !attempt.is_undo)?.node_id ?? null;
  }
  return view;
}
