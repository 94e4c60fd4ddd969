// The list of runs, under the counts that show whether any needs a person.

import { get } from "./api.js";
import { h } from "./dom.js";
import { length, number, plural } from "./format.js";
import { link, runLink } from "./links.js";
import { live } from "./live.js";
import { filterForm, filterQuery, openForm, STATUSES } from "./run-filters.js";
import { badge, card, cells, empty, heading, table, tone, when } from "./widgets.js";

const PAGE = 50;
const MOST_SHOWN = 2000;
const MOST_COUNTED = 100;
const TAGS_SHOWN = 3;

export function runsPage({ app, params, signal }) {
  let limit = PAGE;
  const overview = live(
    signal,
    () => Promise.all([get("run-counts"), get("runs", { unresolved: true, limit: MOST_COUNTED + 1 })]),
    ([counts, unresolved]) => tiles(counts, unresolved.length, params),
  );
  function more() {
    limit = Math.min(MOST_SHOWN, limit * 4);
    list.refresh();
  }
  const list = live(
    signal,
    () => get("runs", { ...filterQuery(params), limit: limit + 1 }),
    (runs) => {
      if (!runs.length) return nothing(Object.keys(params).length > 0);
      const rest = limit < MOST_SHOWN ? h("button", { onclick: more }, "Show more") : "Narrow the filters to see older ones.";
      return [
        table(["Status", "Run", "Workflow", "Details", "Started", "Duration"], runs.slice(0, limit).map(row)),
        h("footer", null, runs.length > limit ? [`The newest ${number(limit)} runs.`, rest] : plural(runs.length, "run")),
      ];
    },
  );
  list.element.classList.add("runs");
  return [heading("Runs", "Newest first, kept up to date.", openForm()), overview.element, card(null, null, filterForm(app, params), list.element)];
}

function nothing(isFiltered) {
  if (isFiltered) return empty("No run matches", h("a", { href: link("runs") }, "Clear the filters"));
  return empty("No runs yet", ["Start one with ", h("code", null, "sagastream start WORKFLOW"), "."]);
}

function tiles(counts, unresolved, params) {
  const total = Object.values(counts).reduce((sum, each) => sum + each, 0);
  const alarm = (name, count, text, about, filter) =>
    h("a.card.tile", { href: link("runs", filter), "data-key": name, "data-tone": count ? "warn" : null },
      h("span", null, name), h("strong", null, text), h("small", null, count ? about : "None right now"));
  const share = (status) =>
    counts[status] && h("i", { "data-tone": tone(status), title: status, style: { "flex-grow": counts[status] } });
  const count = (status) =>
    counts[status] &&
    h("a", { href: link("runs", { status }), "data-key": status, "data-tone": tone(status), "aria-current": params.status === status && "true" },
      status, h("b", null, number(counts[status])));
  const blocked = counts.blocked ?? 0;
  return h("div.tiles", null,
    alarm("Unresolved", unresolved, unresolved > MOST_COUNTED ? `${MOST_COUNTED}+` : unresolved, "Steps may still be applied", { unresolved: "true" }),
    alarm("Blocked", blocked, number(blocked), "Waiting for matching code", { status: "blocked" }),
    h("div.card.tile", null,
      h("span", null, h("a", { href: link("runs") }, `All ${plural(total, "run")}`)),
      h("div.shares", null, STATUSES.map(share)),
      h("div.counts", null, STATUSES.map(count))));
}

function row(run) {
  const needsPerson = run.unresolved.length > 0 || run.status === "blocked";
  return h("tr", { "data-attention": needsPerson },
    cells(
      badge(run.status),
      h("a.id", { href: runLink(run.run_id), title: run.run_id, "data-key": `run:${run.run_id}` }, run.run_id),
      [run.workflow, run.version && h("span.muted", null, ` v${run.version}`)],
      h("div.details", { title: run.error }, details(run)),
      when(run.started_at),
      length(run),
    ));
}

function details(run) {
  const notes = [
    run.unresolved.length > 0 && badge("unresolved", `unresolved: ${run.unresolved.join(", ")}`),
    run.awaiting.length > 0 && badge("waiting", `awaits ${run.awaiting.join(", ")}`),
    run.error && h("span.muted", null, run.error),
  ];
  if (notes.some(Boolean)) return notes;
  return [tagLinks(run.tags).slice(0, TAGS_SHOWN), run.parent && h("span.muted", null, `child of ${run.parent}`)];
}

export const tagLinks = (tags) =>
  Object.entries(tags).map(([key, value]) => h("a.tag", { href: link("runs", { tag: `${key}=${value}` }) }, h("span", null, `${key} `), value));
