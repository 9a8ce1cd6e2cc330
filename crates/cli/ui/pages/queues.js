import { action } from "../actions.js";
import { read } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { badge, empty, heading, table } from "../widgets.js";

/** @import { Page, Queue } from "../types" */

/** @type {Page<Queue[]>} */
export const queues = {
  title: "Queues",
  rest: 3000,
  load: () => read("queues"),
  render(rows) {
    const example = "SELECT df.create_queue('emails', concurrency => 4);";
    const body = rows.length
      ? list(rows)
      : empty("No queues", "A queue limits how many instances run at once.", example);
    return h("div", { class: "page" }, heading("Queues"), h("div", { class: "card" }, body));
  },
};

/** A setting is not rounded. @param {number} seconds */
function period(seconds) {
  const [unit, size] = Object.entries({ h: 3600, min: 60 }).find(([, size]) => seconds % size === 0) ?? ["s", 1];
  return `${seconds / size} ${unit}`;
}

/** @param {Queue[]} rows */
const list = (rows) =>
  table(
    ["Name", "State", "Running", "Waiting", "Limit", "Limit per key", "Rate limit", "Action"],
    rows.map(({ name, ...row }) => [
      name,
      h("strong", {}, name),
      row.paused ? badge("paused") : badge("ok", "open"),
      count(row.running),
      count(row.waiting),
      row.concurrency ?? "none",
      row.partition_concurrency ?? "none",
      row.rate_limit && row.rate_seconds ? `${row.rate_limit} per ${period(row.rate_seconds)}` : "none",
      row.paused
        ? action("Resume", "resume_queue", name, `Resumed ${name}.`)
        : action("Pause", "pause_queue", name, `Paused ${name}.`),
    ]),
  );
