import { read } from "../api.js";
import { chart } from "../chart.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { badge, card, choices, empty, heading, instanceLink, mark, table } from "../widgets.js";

/** @import { Bucket, Measure, Overview, Page } from "../types" */

/** A period is 60 buckets of these widths. */
const PERIODS = { "10 s": "10 minutes", "": "Hour", "24 min": "Day", "168 min": "Week" };

/** @type {Page<Overview>} */
export const overview = {
  title: "Overview",
  rest: 5000,
  load: (query) => read("overview", { bucket: query.get("period") ?? "1 min" }),
  render: ({ activity, health, workers }) =>
    h(
      "div",
      { class: "page" },
      heading("Overview", choices("period", PERIODS)),
      trends(activity),
      h("div", { class: "columns two" }, checks(health), workerList(workers)),
    ),
};

/** @param {Bucket[]} activity */
function trends(activity) {
  const total = (/** @type {Measure} */ measure) => activity.reduce((sum, bucket) => sum + bucket[measure], 0);
  /** @param {string} title @param {number} value @param {string} note @param {string} status @param {Measure[]} measures */
  const trend = (title, value, note, status, measures) =>
    card(
      title,
      h("a", { href: `#/instances?status=${status}` }, `View ${status}`),
      h("p", { class: "figure" }, h("strong", {}, count(value)), note),
      chart(activity, measures),
    );
  return h(
    "div",
    { class: "columns three" },
    trend("Throughput", total("completed"), `completed, ${count(total("submitted"))} submitted`, "completed", [
      "completed",
    ]),
    trend("Failures", total("failed"), `failed, ${count(total("cancelled"))} cancelled`, "failed", [
      "failed",
      "cancelled",
    ]),
    trend("Backlog", activity[activity.length - 1].backlog, "unfinished now", "running", ["backlog"]),
  );
}

/** @param {Overview["health"]} health */
function checks(health) {
  const problems = health.filter((check) => check.status !== "ok");
  const items = [...problems, ...health.filter((check) => check.status === "ok")].map((check) =>
    h(
      "li",
      {},
      mark(check.status),
      h("strong", {}, check.name.replaceAll("_", " ")),
      h("div", { class: "muted" }, check.detail, check.hint && h("p", { class: "hint" }, check.hint)),
    ),
  );
  const verdict = problems.length ? badge("warning", `${problems.length} to look at`) : badge("ok", "all well");
  return card("Health", verdict, h("ul", { class: "checks" }, items));
}

/** @param {Overview["workers"]} workers */
function workerList(workers) {
  const rows = table(
    ["Kind", "PID", "Role", "State", "Instance"],
    workers.map(({ kind, pid, role, state, instance_id }) => [
      String(pid),
      kind,
      pid,
      role,
      badge(state === "busy" ? "running" : "pending", state),
      instanceLink(instance_id),
    ]),
  );
  return card("Workers", null, workers.length ? rows : empty("No workers", "They start when there is work to do."));
}
