// A run's history as bars on a time axis, a page at a time.

import { h } from "./dom.js";
import { millis, number } from "./format.js";
import { isTroubled, stepRow } from "./step.js";
import { timeAxis } from "./time-axis.js";
import { undoLinks } from "./undo-links.js";
import { card } from "./widgets.js";

const PAGE = 100;
const LEGEND = { good: "completed", bad: "failed", undo: "undo", busy: "running", wait: "waiting" };

export function timeline(opened, redraw) {
  let page = 0;
  let onlyTrouble = false;

  function turn(to, only = onlyTrouble) {
    [page, onlyTrouble] = [to, only];
    redraw();
  }

  function pager(count) {
    const last = Math.max(0, Math.ceil(count / PAGE) - 1);
    const button = (text, to) => h("button", { disabled: to === page, onclick: () => turn(to), "data-key": text }, text);
    const toggle = h("input", { type: "checkbox", checked: onlyTrouble, onchange: () => turn(0, !onlyTrouble), "data-key": "trouble" });
    return h("div.buttons", null,
      h("label", null, toggle, "Only open and failed steps"),
      h("span.muted", null, `${number(Math.min(count, page * PAGE + 1))}–${number(Math.min(count, (page + 1) * PAGE))} of ${number(count)}`),
      button("First", 0), button("Earlier", Math.max(0, page - 1)), button("Later", Math.min(last, page + 1)), button("Last", last));
  }

  function draw(run) {
    const all = onlyTrouble ? run.history.filter(isTroubled) : run.history;
    if (page * PAGE >= all.length) page = 0;
    const entries = all.slice(page * PAGE, (page + 1) * PAGE);
    const now = Date.now();
    const spans = entries.map((entry) => span(entry, now));
    const axis = timeAxis(spans.flat(), millis(run.started_at));
    const links = undoLinks(entries);
    const byNumber = new Map(run.history.map((entry) => [entry.number, entry]));
    const rows = entries.map((entry, row) =>
      h("div.step", { role: "listitem" }, links.pieces(row), stepRow(entry, entry.of && byNumber.get(entry.of), spans[row].map(axis.at), opened)));
    const legend = h("div.counts", null, Object.entries(LEGEND).map(([tone, text]) => h("span", { "data-tone": tone }, text)));
    return card("Timeline", run.history.length > PAGE ? pager(all.length) : legend,
      h("div.scroll", null, h("div.timeline", { style: { "--lanes": links.lanes } }, ruler(axis), h("div", { role: "list" }, rows))));
  }

  return { draw };
}

function span(entry, now) {
  const from = millis(entry.started_at);
  if (entry.status === "unread" || entry.kind === "start") return [from, from];
  return [from, Math.max(from, entry.ended_at ? millis(entry.ended_at) : now)];
}

function ruler({ ticks, folds }) {
  return h("div.ruler", { "aria-hidden": "true" },
    ticks.map(({ left, label }) => h("span.tick", { style: { left: `${left}%` } }, label)),
    folds.map(({ left, width, label }) => h("span.fold", { style: { left: `${left}%`, width: `${width}%` } }, label)));
}
