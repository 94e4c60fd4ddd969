// The filters over the list of runs, and going straight to a run by its id.

import { choices } from "./dialog.js";
import { h } from "./dom.js";
import { link, runLink } from "./links.js";

export const STATUSES = ["pending", "running", "waiting", "compensating", "blocked", "completed", "failed", "cancelled", "expired"];

/** The address holds local times, as the form's fields do. */
export function filterQuery({ status, workflow, tag, tenant, awaiting, unresolved, after, before }) {
  const moment = (local) => local && new Date(local).toISOString();
  return { status, workflow, tag, tenant, awaiting, unresolved, after: moment(after), before: moment(before) };
}

export function filterForm(app, params) {
  function apply(event) {
    event.preventDefault();
    location.hash = link("runs", Object.fromEntries(new FormData(form)));
  }
  const named = (name, label) => ({ name, "aria-label": label, "data-key": `filter:${name}` });
  const text = (name, label, more) => h("input", { ...named(name, label), value: params[name], placeholder: label, ...more });
  const moment = (name, label) => h("label", null, label, h("input", { ...named(name, `Started ${name}`), type: "datetime-local", value: params[name] }));
  const option = (status) => h("option", { selected: params.status === status }, status);
  const form = h("form.filters", { onsubmit: apply },
    h("select", { ...named("status", "Status"), onchange: apply }, h("option", { value: "" }, "Any status"), STATUSES.map(option)),
    text("workflow", "Workflow", { list: "workflows" }),
    choices("workflows", app.workflows),
    text("tag", "Tag", { placeholder: "tag=value", pattern: ".*=.*", title: "A tag and its value, as in customer=c7" }),
    text("tenant", "Tenant"),
    text("awaiting", "Awaits signal"),
    moment("after", "From"),
    moment("before", "to"),
    h("label", null, h("input", { ...named("unresolved", "Only unresolved"), type: "checkbox", value: "true", checked: params.unresolved === "true", onchange: apply }), "Unresolved"),
    h("button", null, "Filter"));
  return form;
}

export function openForm() {
  const input = h("input", { placeholder: "Run id", "aria-label": "Run id", required: true, spellcheck: "false" });
  function onsubmit(event) {
    event.preventDefault();
    location.hash = runLink(input.value);
  }
  return h("form.buttons", { onsubmit }, input, h("button", null, "Open"));
}
