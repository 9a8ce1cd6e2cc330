// The selected step, or else the instance as a whole.

import { h } from "../dom.js";
import { duration, relative, secondsSince } from "../format.js";
import { badge, block, card, instanceLink, mark } from "../widgets.js";

/** @import { Attempt, Instance, Step, Wait } from "../types" */
/** @import { View } from "./view.js" */

const MOST_WAITS = 4;

/** @param {Instance} data @param {View} view */
export function details({ instance: run, history, waiting }, view) {
  const step = view.steps.get(view.selected);
  if (!step) {
    const reason = block(run.status === "failed" ? "Error" : "Reason", run.output, "error");
    const advice = h("p", { class: "muted" }, "Choose a step to see its statement, result and error.");
    return card(
      "Details",
      null,
      h(
        "div",
        { class: "details" },
        waits(waiting),
        reason,
        block("Input", run.input),
        block("Result", run.result),
        advice,
      ),
    );
  }
  const own = (view.children.has(step.id) ? history : view.attempts).filter((attempt) => attempt.node_id === step.id);
  const attempt = own.find((each) => each.sequence === view.sequence) ?? own.at(-1);
  const related = [step, ...view.modifiers(step.id)].map((each) => each.id);
  return card(
    view.nameOf(step) ?? step.summary,
    h("button", { onclick: () => view.select(null) }, "Close"),
    h(
      "div",
      { class: "details" },
      waits(waiting.filter((wait) => related.includes(wait.node_id ?? ""))),
      attempt ? outcome(attempt) : h("p", {}, badge(step.status)),
      step.query !== attempt?.statement && block("As written", source(step)),
    ),
  );
}

/** A statement, or the settings that are given. @param {Step} step */
function source({ kind, query }) {
  if (kind === "SQL" || !query?.startsWith("{")) return query;
  const given = Object.entries(JSON.parse(query)).filter(([, value]) => value !== null);
  return given
    .map(([name, value]) => `${name}: ${typeof value === "string" ? value : JSON.stringify(value)}`)
    .join("\n");
}

/** @param {Attempt} attempt */
function outcome(attempt) {
  const { status, error, sqlstate, detail, hint } = attempt;
  const facts = [
    `Attempt ${attempt.attempt}`,
    attempt.execution && `pass or item ${attempt.execution}`,
    duration(attempt.seconds),
  ];
  return [
    h("p", { class: "controls" }, badge(status), facts.filter(Boolean).join(" · "), instanceLink(attempt.child_id)),
    block(`Error ${sqlstate}`, [error, detail, hint].filter(Boolean).join("\n"), "error"),
    block("Statement", attempt.statement),
    block("Result", attempt.result),
  ];
}

/** @param {Wait[]} all */
function waits(all) {
  const item = (/** @type {Wait} */ { waiting_for, detail, since, until }) =>
    h(
      "li",
      { class: "line" },
      mark("waiting"),
      h("strong", {}, waiting_for),
      h("code", { title: detail }, detail),
      h("small", {}, duration(secondsSince(since)), until && `, ends ${relative(until)}`),
    );
  const more = all.length > MOST_WAITS && h("li", { class: "muted" }, `and ${all.length - MOST_WAITS} more`);
  return (
    all.length > 0 &&
    h("div", { class: "block" }, h("h3", {}, "Waiting for"), h("ul", {}, all.slice(0, MOST_WAITS).map(item), more))
  );
}
