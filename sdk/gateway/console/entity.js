// One entity: its snapshot, its events, and a way to correct it.

import { get, path, post } from "./api.js";
import { ask, choices, field } from "./dialog.js";
import { h } from "./dom.js";
import { number, plural } from "./format.js";
import { jsonView, withTyped } from "./json.js";
import { link } from "./links.js";
import { live } from "./live.js";
import { card, disclosure, empty, heading, when } from "./widgets.js";

const EVENTS_SHOWN = 500;

export function entityPage({ app, params, signal }) {
  const top = heading("Entities", "An entity's state now, and the events that led to it.", lookup(app, params));
  const { stream, id } = params;
  if (!stream || !id) {
    return [top, card(null, null, empty("Look up an entity", ["Enter its type and id, or pick one from a step under ", h("a", { href: link("sagas") }, "Sagas"), "."]))];
  }
  const opened = new Set();
  const where = path`entities/${stream}/${id}`;
  const fork = params.fork ?? "main";
  let seen, events;
  async function load() {
    const snapshot = await get(where, { fork });
    // Finding the events reads a whole partition, so that is repeated only after a change.
    const text = JSON.stringify(snapshot);
    if (text !== seen) events = await get(`${where}/timeline`);
    seen = text;
    return [snapshot, events];
  }
  const view = live(signal, load, ([snapshot, all]) => {
    const correct = h("button", { onclick: () => sendIntent(app, fork, () => view.refresh((seen = null))) }, "Send intent");
    const count = all.length > EVENTS_SHOWN ? `The latest ${EVENTS_SHOWN} of ${number(all.length)}` : plural(all.length, "event");
    return h("div.columns", null,
      card([h("span.muted", null, `${stream} / `), id, fork !== "main" && h("span.muted", null, ` in the fork ${fork}`)], correct, jsonView(snapshot)),
      card(fork === "main" ? "Events" : "Events on main", h("span.muted", null, count),
        h("div.list.events", null, all.slice(-EVENTS_SHOWN).reverse().map((event) => eventRow(event, opened)))));
  });
  return [top, view.element];
}

function eventRow(event, opened) {
  const summary = [h("span.number", null, event.seq), h("b", null, event.type), h("code.grow", null, JSON.stringify(event.payload)), when(event.ts)];
  return disclosure(opened, event.id, summary, () => h("div.more", null, jsonView(event)));
}

function lookup(app, params) {
  const input = (name, label, more) => h("input", { name, value: params[name], placeholder: label, "aria-label": label, spellcheck: "false", ...more });
  function onsubmit(event) {
    event.preventDefault();
    location.hash = link("entities", Object.fromEntries(new FormData(event.target)));
  }
  return h("form.buttons", { onsubmit },
    input("stream", "Type", { required: true, list: "streams", value: params.stream ?? (app.streams.length === 1 && app.streams[0]) }),
    choices("streams", app.streams),
    input("id", "Entity id", { required: true }),
    input("fork", "Fork (main)"),
    h("button", null, "Look up"));
}

function sendIntent(app, fork, refresh) {
  ask({
    title: "Send an intent",
    text: "Its input names the entity. On main it takes effect for good; name any other fork to try it on a copy first.",
    content: [
      field("Action", { name: "action", required: true, list: "actions" }),
      choices("actions", app.intents),
      field("Input (JSON)", { name: "input", rows: 5, required: true }, "textarea"),
      field("Fork", { name: "fork", value: fork, required: true }),
    ],
    confirm: "Send",
    async submit({ input, ...fields }) {
      const receipt = await post("intents", withTyped(fields, "input", input));
      location.hash = link("entities", { stream: receipt.stream, id: receipt.entity_id, fork: receipt.fork !== "main" && receipt.fork });
      refresh();
      return `Applied ${receipt.action}, with ${plural(receipt.events.length + receipt.omitted, "event")}.`;
    },
  });
}
