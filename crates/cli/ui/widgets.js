// The parts that pages share.

import { h } from "./dom.js";
import { relative } from "./format.js";
import { current, here } from "./route.js";

/** @import { Child } from "./types" */

const PAGE_SIZE = 50;

/** Each status has a shape as well as a colour. @param {string} status */
export const mark = (status) => h("span", { class: "mark", "data-status": status, role: "img", "aria-label": status });

/** @param {string} status @param {string} [text] */
export const badge = (status, text = status) => h("span", { class: "badge", "data-status": status }, text);

/** @param {string | null} time */
export const when = (time) => time && h("time", { title: new Date(time).toLocaleString() }, relative(time));

/** @param {string | null} id */
export const instanceLink = (id) =>
  id && h("a", { class: "mono", href: `#/instances/view?${new URLSearchParams({ id })}` }, id);

/** @param {Child} title @param {Child[]} controls */
export const heading = (title, ...controls) =>
  h("div", { class: "heading" }, h("h1", {}, title), h("div", { class: "controls" }, controls));

/** @param {string} title @param {Child} aside @param {Child[]} body */
export const card = (title, aside, ...body) =>
  h("section", { class: "card" }, h("header", {}, h("h2", {}, title), aside), body);

/** @param {string} title @param {string} advice @param {string} [example] */
export const empty = (title, advice, example) =>
  h("div", { class: "empty" }, h("h2", {}, title), h("p", {}, advice), example && h("pre", {}, example));

/** @param {string} label @param {string | null} text @param {string} [kind] */
export const block = (label, text, kind) =>
  text ? h("div", { class: "block" }, h("h3", {}, label), h("pre", { class: kind }, text)) : null;

/** @param {string[]} columns @param {[key: string, ...cells: Child[]][]} rows */
export function table(columns, rows) {
  const head = columns.map((name) => h("th", { scope: "col" }, name));
  const cell = (/** @type {Child} */ content) => h("td", {}, content);
  const body = rows.map(([key, ...cells]) => h("tr", { "data-key": key }, cells.map(cell)));
  return h("div", { class: "rows" }, h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)));
}

/** Links that choose a parameter's value. @param {string} name @param {Record<string, string>} labels by value */
export function choices(name, labels) {
  const chosen = current().query.get(name) ?? "";
  const links = Object.entries(labels).map(([value, label]) =>
    h("a", { href: here({ [name]: value, before: "" }), "aria-current": value === chosen }, label),
  );
  return h("nav", { class: "choices", "aria-label": name }, links);
}

/**
 * The server sends one row more than a page when another page follows.
 * @template {{id: string}} Row @param {Row[]} rows @param {(page: Row[]) => Child} draw
 */
export function paged(rows, draw) {
  const newest = current().query.has("before") && h("a", { class: "button", href: here({ before: "" }) }, "Newest");
  const older =
    rows.length > PAGE_SIZE && h("a", { class: "button", href: here({ before: rows[PAGE_SIZE - 1].id }) }, "Older");
  return [h("div", { class: "card" }, draw(rows.slice(0, PAGE_SIZE))), h("div", { class: "pager" }, newest, older)];
}
