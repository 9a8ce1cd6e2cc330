import { action } from "../actions.js";
import { read } from "../api.js";
import { h } from "../dom.js";
import { badge, block, choices, empty, heading, paged, table, when } from "../widgets.js";

/** @import { Delivery, Outcome, Page } from "../types" */

/** @type {Page<Delivery[]>} */
export const deliveries = {
  title: "HTTP deliveries",
  rest: 3000,
  load: (query) => read("deliveries", query),
  render(rows) {
    const example = "SELECT net.http_request('POST', 'https://api.example.com/hook', max_attempts => 5);";
    const nothing = empty(
      "No requests here",
      "Requests of schema net appear here. A workflow's are in its timeline.",
      example,
    );
    return h(
      "div",
      { class: "page" },
      heading(
        "HTTP deliveries",
        choices("status", { "": "All", queued: "Queued", finished: "Finished", dead: "Dead letters" }),
      ),
      paged(rows, (page) => (page.length ? list(page) : nothing)),
    );
  },
};

/** @param {Outcome} outcome */
const verdict = ({ status_code }) =>
  badge(status_code && status_code < 400 ? "completed" : "failed", String(status_code ?? "no response"));

/** @param {Delivery} delivery */
function attempts(delivery) {
  const body = (/** @type {Outcome} */ outcome) => [
    block("Error", outcome.error_msg, "error"),
    block("Response", outcome.content),
  ];
  const tries = delivery.attempts.map((attempt) =>
    h(
      "li",
      {},
      h("p", { class: "controls" }, `Attempt ${attempt.attempt}`, verdict(attempt), when(attempt.started_at)),
      body(attempt),
    ),
  );
  if (!tries.length && delivery.state === "queued") return "None yet";
  const summary = h("summary", {}, ["Outcome", "1 attempt"][tries.length] ?? `${tries.length} attempts`);
  return h("details", {}, summary, tries.length ? h("ol", { class: "tries" }, tries) : body(delivery));
}

/** @param {Delivery[]} rows */
const list = (rows) =>
  table(
    ["Request", "State", "Outcome", "Target", "Due or ended", "Attempts", "Action"],
    rows.map((row) => [
      row.id,
      h("span", { class: "mono" }, row.id),
      row.state === "dead" ? "dead letter" : row.state,
      row.state === "queued" ? row.attempts.slice(-1).map(verdict) : verdict(row),
      h("span", { class: "mono", title: row.url }, row.url && `${row.method} ${row.url}`),
      when(row.at),
      attempts(row),
      row.state === "dead" && action("Resend", "resend", row.id, `Request ${row.id} is queued again.`),
    ]),
  );
