// Building and updating elements. Strings only ever become text nodes.

/** @import { Child } from "./types" */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => void)>} Attributes */

const HANDLERS = ["onclick", "oninput", "onsubmit", "ontoggle"];

/** @param {string} tag @param {Attributes} [attributes] @param {Child[]} children */
export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/** @param {string} tag @param {Attributes} [attributes] @param {Child[]} children */
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {string} selector */
export const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/** @param {HTMLElement | SVGElement} element @param {Attributes} attributes @param {Child[]} children */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, name, value);
    else if (value !== null && value !== undefined && value !== false) set(element, name, String(value));
  }
  append(element, children);
  return element;
}

/** @param {Element} element @param {Child} child */
function append(element, child) {
  if (Array.isArray(child)) for (const each of child) append(element, each);
  else if (child || child === 0) element.append(child instanceof Node ? child : String(child));
}

/** @param {HTMLElement | SVGElement} element @param {string} name @param {string} value */
function set(element, name, value) {
  // The Content-Security-Policy forbids the style attribute, but not the style object.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

/**
 * Makes `old` look like `fresh` in place, which keeps focus, selection, scrolling and typed text.
 * An element is replaced if its `data-key` differs, so a button never comes to mean something else under the focus.
 * @param {Node} old @param {Node} fresh
 */
export function patch(old, fresh) {
  if (old instanceof Text && fresh instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  const [a, b] = /** @type {HTMLElement[]} */ ([old, fresh]);
  if (a.nodeName !== b.nodeName || a.dataset.key !== b.dataset.key) return a.replaceWith(b);
  for (const name of a.getAttributeNames()) if (!b.hasAttribute(name) && name !== "open") a.removeAttribute(name);
  for (const { name, value } of b.attributes) if (a.getAttribute(name) !== value) set(a, name, value);
  for (const name of HANDLERS) Reflect.set(a, name, Reflect.get(b, name));
  if (a instanceof HTMLInputElement && a !== document.activeElement) a.value = a.defaultValue;
  const [before, after] = [[...a.childNodes], [...b.childNodes]];
  for (const [index, child] of after.entries()) {
    if (index < before.length) patch(before[index], child);
    else a.append(child);
  }
  for (const extra of before.slice(after.length)) extra.remove();
}
