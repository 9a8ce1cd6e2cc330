import { action } from "../actions.js";
import { read } from "../api.js";
import { h } from "../dom.js";
import { badge, empty, heading, instanceLink, table, when } from "../widgets.js";

/** @import { Page, Schedule } from "../types" */

/** @type {Page<Schedule[]>} */
export const schedules = {
  title: "Schedules",
  rest: 3000,
  load: () => read("schedules"),
  render(rows) {
    const example = "SELECT df.schedule('nightly', '0 3 * * *', 'cleanup');";
    const body = rows.length
      ? list(rows)
      : empty("No schedules", "A schedule starts a named workflow at set times.", example);
    return h("div", { class: "page" }, heading("Schedules"), h("div", { class: "card" }, body));
  },
};

/** @param {Schedule[]} rows */
const list = (rows) =>
  table(
    ["Name", "Workflow", "When", "Time zone", "Next run", "Last run", "Last outcome", "Error", "Actions"],
    rows.map(({ name, ...row }) => [
      name,
      h("strong", {}, name),
      row.workflow,
      h("span", { class: "mono" }, row.cron),
      row.timezone,
      row.paused ? badge("paused") : when(row.next_run_at),
      when(row.last_run_at),
      h("div", { class: "controls" }, row.last_status && badge(row.last_status), instanceLink(row.last_instance_id)),
      h("span", { class: "error", title: row.last_error }, row.last_error),
      h(
        "div",
        { class: "controls" },
        action("Run now", "run_schedule", name, `Started ${name}.`),
        row.paused
          ? action("Resume", "resume_schedule", name, `Resumed ${name}.`)
          : action("Pause", "pause_schedule", name, `Paused ${name}.`),
      ),
    ]),
  );
