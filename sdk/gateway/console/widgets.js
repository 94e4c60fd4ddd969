// The small pieces that several pages share.

import { h } from "./dom.js";
import { ago, dateTime } from "./format.js";

const TONES = {
  good: ["completed", "applied", "replayed", "resolved"],
  bad: ["failed", "expired"],
  warn: ["blocked", "unresolved", "unknown", "unread", "retrying"],
  busy: ["running"],
  wait: ["waiting", "pending"],
  undo: ["compensating", "undone"],
};

export const tone = (status) => Object.keys(TONES).find((name) => TONES[name].includes(status)) ?? "plain";

export const badge = (status, text = status) => h("span.badge", { "data-tone": tone(status) }, text);

export const when = (moment) => h("time", { datetime: new Date(moment).toISOString(), title: dateTime(moment) }, ago(moment));

export const heading = (title, about, ...more) =>
  h("header.heading", null, h("div", null, h("h1", null, title), h("p", null, about)), more);

export const card = (title, aside, ...content) =>
  h("section.card", null, title && h("header", null, h("h2", null, title), aside), content);

export const empty = (title, text) => h("div.empty", null, h("strong", null, title), h("p", null, text));

export const table = (columns, rows) =>
  h("div.scroll", null, h("table", null, h("thead", null, h("tr", null, columns.map((name) => h("th", null, name)))), h("tbody", null, rows)));

export const cells = (...contents) => contents.map((content) => h("td", null, content));

/** Names with their values. One without a value is left out. */
export function facts(pairs) {
  const given = Object.entries(pairs).filter(([, value]) => value);
  return h("dl.facts", null, given.map(([name, value]) => h("div", null, h("dt", null, name), h("dd", null, value))));
}

/** Builds its body on first opening. The set `opened` keeps it open across redraws. */
export function disclosure(opened, key, summary, body) {
  const details = h("details", null, h("summary", { "data-key": key }, summary));
  function sync() {
    opened[details.open ? "add" : "delete"](key);
    if (details.open && details.children.length === 1) details.append(body());
  }
  details.open = opened.has(key);
  sync();
  details.addEventListener("toggle", sync);
  return details;
}

export const errorText = (error) => `${error.code ?? error.type}: ${error.message}`;

export const failure = (error) =>
  h("div.failure", null, h("p", null, errorText(error)), error.traceback && h("pre", null, error.traceback));
