// Asking before a change, and telling what came of it.

import { fill, h } from "./dom.js";

const TOAST_MS = 5000;

function toast(text) {
  const element = h("div.toast", null, text);
  document.getElementById("toasts").append(element);
  setTimeout(() => element.remove(), TOAST_MS);
}

export function field(label, attributes, tag = "input", ...children) {
  return h("label.field", null, h("span", null, label), h(tag, { spellcheck: "false", ...attributes }, children));
}

export const choices = (id, values) => h("datalist", { id }, values.map((value) => h("option", { value })));

/** Shows a form, and settles when it closes. If `submit` throws, the form stays open and shows why. */
export function ask({ title, text, content, confirm, danger = false, dismissable = true, submit }) {
  const problem = h("p.problem", { role: "alert" });
  const button = h(danger ? "button.danger" : "button.primary", null, confirm);
  const back = dismissable && h("button", { type: "button", onclick: () => dialog.close() }, "Back");
  async function onsubmit(event) {
    event.preventDefault();
    button.disabled = true;
    try {
      const outcome = await submit(Object.fromEntries(new FormData(event.target)));
      dialog.close();
      if (outcome) toast(outcome);
    } catch (error) {
      fill(problem, error.message);
    }
    button.disabled = false;
  }
  const form = h("form", { onsubmit }, h("h2", null, title), h("p", null, text), content, problem, h("footer", null, back, button));
  const dialog = h("dialog", { "aria-label": title, oncancel: (event) => dismissable || event.preventDefault() }, form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.remove())));
}
