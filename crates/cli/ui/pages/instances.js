import { read } from "../api.js";
import { h } from "../dom.js";
import { duration } from "../format.js";
import { here } from "../route.js";
import { badge, choices, empty, heading, instanceLink, paged, table, when } from "../widgets.js";

/** @import { Page, Summary } from "../types" */
/** @typedef {Summary & {error: string | null}} Row */

const STATUSES = {
  "": "All",
  pending: "Pending",
  running: "Running",
  completed: "Completed",
  failed: "Failed",
  cancelled: "Cancelled",
};

let typing = 0;

/** @param {Event} event */
function search({ target }) {
  const input = /** @type {HTMLInputElement} */ (target);
  clearTimeout(typing);
  typing = setTimeout(
    () => input.isConnected && location.replace(here({ phrase: input.value.trim(), before: "" })),
    300,
  );
}

/** @type {Page<Row[]>} */
export const instances = {
  title: "Instances",
  rest: 3000,
  load: (query) => read("instances", query),
  render(rows, query) {
    const placeholder = "Search by id, label, key or workflow  ( / )";
    const box = h("input", {
      type: "search",
      placeholder,
      "aria-label": "Search",
      value: query.get("phrase"),
      oninput: search,
    });
    const parent = query.get("parent");
    const nothing = query.size
      ? empty("Nothing matches", "Try another phrase or status.")
      : empty(
          "No instances yet",
          "Start one, and it will appear here.",
          "SELECT df.start('SELECT 1' ~> df.sleep(5), 'hello');",
        );
    return h(
      "div",
      { class: "page" },
      heading(parent ? ["Children of", instanceLink(parent)] : "Instances", box, choices("status", STATUSES)),
      paged(rows, (page) => (page.length ? list(page) : nothing)),
    );
  },
};

/** @param {Row[]} rows */
const list = (rows) =>
  table(
    ["Instance", "Status", "Name", "Key", "Role", "Created", "Duration", "Error"],
    rows.map((row) => [
      row.id,
      instanceLink(row.id),
      badge(row.paused ? "paused" : row.status),
      row.label ?? row.workflow,
      row.key,
      row.submitted_by,
      when(row.created_at),
      duration(row.seconds),
      h("span", { class: "error", title: row.error }, row.error),
    ]),
  );
