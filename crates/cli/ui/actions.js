// Buttons that change something.

import { change } from "./api.js";
import { find, h } from "./dom.js";
import { reload } from "./route.js";

/** @import { Child } from "./types" */

let toastTimer = 0;

/** @param {string} text */
function toast(text) {
  find("#toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => find("#toast").replaceChildren(), 6000);
}

/** Acts at once. @param {string} label @param {string} name @param {string} id @param {string} done */
export function action(label, name, id, done) {
  const onclick = () =>
    change(name, { id })
      .then(
        () => done,
        (error) => error.message,
      )
      .then(toast)
      .then(reload);
  return h("button", { type: "button", "data-key": name, onclick }, label);
}

/**
 * Opens a form first. An error leaves the form open.
 * @param {string} label @param {string} name @param {string} id
 * @param {{title: string, done: string, fields: () => Child}} form
 */
export function confirmedAction(label, name, id, { title, done, fields }) {
  const dialog = /** @type {HTMLDialogElement} */ (find("dialog"));
  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    const entries = [...new FormData(/** @type {HTMLFormElement} */ (event.target))];
    try {
      await change(name, { id, ...Object.fromEntries(entries.map(([key, value]) => [key, String(value)])) });
      dialog.close();
      toast(done);
      reload();
    } catch (error) {
      find("dialog .error").textContent = /** @type {Error} */ (error).message;
    }
  };
  const onclick = () => {
    const back = h("button", { type: "button", onclick: () => dialog.close() }, "Back");
    const buttons = h("div", { class: "controls" }, back, h("button", { class: "primary" }, title));
    const error = h("p", { class: "error", role: "alert" });
    dialog.replaceChildren(h("form", { onsubmit }, h("h2", { id: "dialog-title" }, title), fields(), error, buttons));
    dialog.showModal();
  };
  return h("button", { type: "button", "data-key": name, onclick }, label);
}
