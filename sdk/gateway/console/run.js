// One run: what it is, what holds it up, its timeline and its children.

import { get, path } from "./api.js";
import { childTree } from "./children.js";
import { diagnosis } from "./diagnosis.js";
import { h } from "./dom.js";
import { dateTime, length } from "./format.js";
import { jsonView } from "./json.js";
import { link, runLink } from "./links.js";
import { live } from "./live.js";
import { runActions } from "./run-actions.js";
import { tagLinks } from "./runs.js";
import { timeline } from "./timeline.js";
import { badge, card, facts } from "./widgets.js";

export function runPage({ params, signal }) {
  const opened = new Set();
  const steps = timeline(opened, () => view.redraw());
  const tree = childTree(() => view.refresh(), () => view.redraw());
  async function load() {
    const run = await get(path`runs/${params.id}`);
    return { run, descendants: await tree.load(run) };
  }
  const view = live(signal, load, ({ run, descendants }) => {
    const actions = runActions(run, view.refresh);
    return [
      summary(run, actions),
      diagnosis(run, actions, opened),
      steps.draw(run),
      h("div.columns", null, tree.draw(run, descendants), payloads(run)),
    ];
  });
  return view.element;
}

function summary(run, actions) {
  const isLive = !run.ended_at && run.status !== "compensating";
  const tags = tagLinks(run.tags);
  return h("header.run", null,
    h("div.heading", null,
      h("h1", null, h("a.muted", { href: link("runs", { workflow: run.workflow }) }, run.workflow), h("span.slash", null, "/"),
        h("span", null, run.run_id), badge(run.status)),
      isLive && h("div.buttons", null,
        h("button", { onclick: () => actions.signal(run.awaiting[0]) }, "Signal"),
        h("button", { onclick: actions.compensate }, "Compensate"),
        h("button", { onclick: actions.cancel }, "Cancel"))),
    facts({
      Started: dateTime(run.started_at),
      [run.ended_at ? "Took" : "Open for"]: length(run),
      Version: run.version !== null && String(run.version),
      Tenant: run.tenant,
      Parent: run.parent && h("a", { href: runLink(run.parent) }, run.parent),
      Tags: tags.length > 0 && tags,
    }));
}

function payloads(run) {
  const args = run.history.find((entry) => entry.kind === "start")?.result;
  return [
    card("Arguments", null, args ? jsonView(args) : h("p.muted.inset", null, "Over 1 KiB, so the history doesn't show them.")),
    run.status === "completed" && card("Result", null, jsonView(run.result)),
  ];
}
