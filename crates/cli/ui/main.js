// Chooses the page, keeps it fresh, and says when that fails.

import { ApiError, read, takeToken } from "./api.js";
import { find, h, patch } from "./dom.js";
import { deliveries } from "./pages/deliveries.js";
import { instance } from "./pages/instance.js";
import { instances } from "./pages/instances.js";
import { overview } from "./pages/overview.js";
import { queues } from "./pages/queues.js";
import { schedules } from "./pages/schedules.js";
import { current } from "./route.js";
import { empty } from "./widgets.js";

/** @type {Record<string, import("./types").Page<unknown>>} */
const PAGES = {
  "/instances": instances,
  "/instances/view": instance,
  "/deliveries": deliveries,
  "/schedules": schedules,
  "/queues": queues,
};

/** @type {Record<number, string>} */
const PROBLEMS = {
  0: "Disconnected from the dashboard's server",
  401: "This page needs its token",
  404: "Not found",
  503: "Disconnected from PostgreSQL",
};

/** Counts reads, so that a slow answer can't overwrite a newer one. */
let turn = 0;
let timer = 0;
let draw = () => {};
let shownPage = "";

/** @param {string} key @param {Node} content */
function show(key, content) {
  const main = find("main");
  if (main.firstChild && key === shownPage) return patch(main.firstChild, content);
  main.replaceChildren(content);
  if (shownPage) main.focus({ preventScroll: true });
  scrollTo(0, 0);
  shownPage = key;
}

async function refresh() {
  clearTimeout(timer);
  const [mine, began, { path, query }] = [++turn, Date.now(), current()];
  const [page, key] = [PAGES[path] ?? overview, `${path} ${query.get("id")}`];
  try {
    const data = await page.load(query);
    if (!find("#session").textContent) await showSession();
    if (mine !== turn) return;
    draw = () => show(key, page.render(data, query));
    draw();
    find("#problem").replaceChildren();
  } catch (error) {
    if (mine !== turn) return;
    complain(key, error);
  }
  document.title = `${page.title} · outlast`;
  // A slow query earns the server a longer rest, and a hidden tab asks for nothing.
  timer = setTimeout(() => document.hidden || refresh(), Math.max(page.rest, (Date.now() - began) * 4));
}

/** What was last read stays on the screen, under a banner. @param {string} key @param {unknown} error */
function complain(key, error) {
  const status = error instanceof ApiError ? error.status : -1;
  const title = PROBLEMS[status] ?? "This page could not be read";
  const advice = status === 401 ? "Open the address that outlast ui printed." : /** @type {Error} */ (error).message;
  const isStale = key === shownPage && status !== 401 && status !== 404;
  if (!isStale) show("problem", empty(title, advice));
  const banner = isStale && h("p", {}, h("strong", {}, `${title}. `), `${advice} Trying again; this is the last data.`);
  find("#problem").replaceChildren(banner || "");
}

async function showSession() {
  const [{ role, database }] = await read("session");
  find("#session").textContent = `${role} @ ${database}`;
}

function navigate() {
  takeToken();
  const section = `#/${current().path.split("/")[1]}`;
  for (const link of document.querySelectorAll(".bar nav a")) {
    link.ariaCurrent = link.getAttribute("href") === section ? "page" : null;
  }
  refresh();
}

/** @param {string | null} choice */
function setTheme(choice) {
  const isDark = choice ? choice === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  const other = isDark ? "light" : "dark";
  document.documentElement.style.colorScheme = isDark ? "dark" : "light";
  find("#theme").textContent = isDark ? "Light theme" : "Dark theme";
  find("#theme").onclick = () => {
    localStorage.setItem("theme", other);
    setTheme(other);
  };
}

addEventListener("hashchange", navigate);
addEventListener("reload", refresh);
addEventListener("redraw", () => draw());
addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("keydown", (event) => {
  const search = find("input[type=search]");
  if (event.key !== "/" || !search || event.target === search) return;
  event.preventDefault();
  search.focus();
});
setTheme(localStorage.getItem("theme"));
navigate();
