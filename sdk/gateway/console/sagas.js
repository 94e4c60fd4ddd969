// How many entities sit in each step of each saga, and for how long.

import { get } from "./api.js";
import { h } from "./dom.js";
import { DAY, duration, HOUR, millis, MINUTE, number, plural, SECOND } from "./format.js";
import { link } from "./links.js";
import { live } from "./live.js";
import { card, cells, empty, heading, table, when } from "./widgets.js";

const MARKS = [SECOND, MINUTE, HOUR, DAY, 30 * DAY];
const ENTITIES_SHOWN = 50;

// Logarithmic, since one stuck entity can have waited a thousand times longer than the rest.
const agePercent = (ms) => Math.min(100, (100 * Math.log(Math.max(1, ms / SECOND))) / Math.log(MARKS.at(-1) / SECOND));

export function sagasPage({ app, params, signal }) {
  const { stream, saga, step } = params;
  const load = () => Promise.all([get("sagas"), step && get("sagas/entities", { stream, saga, step, limit: ENTITIES_SHOWN })]);
  const view = live(signal, load, ([rows, entities]) => {
    if (!rows.length) return card(null, null, empty("No entity is in a saga yet", "An entity appears here once an intent has changed it."));
    return [...Map.groupBy(rows, (row) => JSON.stringify([row.stream, row.saga])).values()].map((steps) => {
      const isChosen = steps[0].stream === stream && steps[0].saga === saga;
      return [chart(inOrder(steps, app), isChosen && step), isChosen && entities && entityList(step, entities)];
    });
  });
  return [heading("Sagas", "Where entities are now, and how long they have been there. Choose a step to see who has waited longest."), view.element];
}

function inOrder(steps, app) {
  const declared = app.sagas.find((each) => each.stream === steps[0].stream && each.saga === steps[0].saga)?.steps ?? [];
  return steps.toSorted((a, b) => a.ended - b.ended || declared.indexOf(a.step) - declared.indexOf(b.step));
}

function chart(steps, chosen) {
  const most = Math.max(...steps.map((row) => row.entities));
  const total = (rows) => rows.reduce((sum, row) => sum + row.entities, 0);
  const summary = `${number(total(steps.filter((row) => !row.ended)))} under way of ${plural(total(steps), "entity", "entities")}`;
  const marks = MARKS.map((ms) => h("span", { style: { left: `${agePercent(ms)}%` } }, duration(ms)));
  return card([h("span.muted", null, `${steps[0].stream} / `), steps[0].saga], h("span.muted", null, summary),
    h("div.scroll", null, h("div.chart", null,
      h("div.head", null, h("span", null, "Step"), h("span", null, "Entities"), h("span.ages", null, marks), h("span.took", null, "● Median"), h("span.took", null, "○ Longest")),
      steps.map((row) => stepBar(row, most, row.step === chosen)))));
}

function stepBar({ stream, saga, step, ended, entities, median, oldest }, most, isChosen) {
  const [typical, longest] = [median, oldest].map((since) => Date.now() - millis(since));
  const [from, to] = [typical, longest].map(agePercent);
  return h("a", { href: link("sagas", { stream, saga, step }), "aria-current": isChosen && "true", "data-tone": ended ? "plain" : "busy", "data-key": `${stream}/${saga}/${step}` },
    h("span.name", null, h("b", null, step), ended && h("span.muted", null, "end")),
    h("span.amount", null, h("i", { style: { width: `${(85 * entities) / most}%` } }), number(entities)),
    h("span.ages", null, !ended && h("i", { title: "From the median to the longest time in this step", style: { left: `${from}%`, width: `${to - from}%` } })),
    h("span.took", null, !ended && duration(typical)),
    h("span.took", null, !ended && duration(longest)));
}

function entityList(step, entities) {
  const row = ({ stream, entity_id: id, since }) =>
    h("tr", null, cells(h("a.id", { href: link("entities", { stream, id }) }, id), when(since)));
  const note = entities.length === ENTITIES_SHOWN ? `The ${ENTITIES_SHOWN} that have been here longest` : "Longest first";
  return card(`In ${step}`, h("span.muted", null, note), table(["Entity", "Since"], entities.map(row)));
}
