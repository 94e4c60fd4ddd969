// One row of the timeline, which opens to show all that is known of its step.

import { h } from "./dom.js";
import { dateTime, length, plural } from "./format.js";
import { jsonView } from "./json.js";
import { runLink } from "./links.js";
import { badge, disclosure, errorText, facts, failure, tone } from "./widgets.js";

export const TRIED = ["action", "intent", "compensation"];

export const isRetrying = (entry) => !entry.ended_at && entry.error !== null && entry.status !== "blocked";

export const isTroubled = (entry) => entry.unresolved || entry.status !== "completed";

/** `target` is the step that this one undoes, retries or parks. `from` and `to` are percentages of the track. */
export function stepRow(entry, target, [from, to], opened) {
  const isMoment = entry.kind === "start" || entry.status === "unread";
  const colour = entry.kind === "compensation" && !entry.error ? "undo" : tone(entry.status);
  const isOpen = !entry.ended_at && !isMoment;
  const bar = h(isMoment ? "i.moment" : isOpen ? "i.bar.open" : "i.bar", { "data-tone": colour, style: { left: `${from}%`, width: isMoment ? null : `${to - from}%` } });
  const note = entry.error ? errorText(entry.error) : entry.note;
  const side = from > 100 - to ? { right: `${100 - from}%`, "max-width": `${from}%` } : { left: `${to}%`, "max-width": `${100 - to}%` };
  const [name, about] = entry.kind === "parallel" ? [entry.kind, entry.name] : [entry.name, role(entry, target)];
  const summary = [
    h("span.name", { title: name }, h("span.number", null, entry.number), h("b", null, name), h("span.muted", null, about)),
    h("span.flags", null, flags(entry)),
    h("span.track", null, bar, note && h("span.remark", { style: side }, note)),
    h("span.took", null, !isMoment && length(entry)),
  ];
  return disclosure(opened, `step:${entry.number ?? `${entry.name}@${entry.started_at}`}`, summary, () => body(entry, target));
}

function role(entry, target) {
  if (!target) return entry.kind === "action" || entry.kind === entry.name ? null : entry.kind;
  return `${{ compensation: "undoes", signal: "signal to retry" }[entry.kind] ?? "retries"} ${target.name}`;
}

function flags(entry) {
  const status = isRetrying(entry) ? "retrying" : entry.status;
  return [
    TRIED.includes(entry.kind) && entry.attempts > 1 && badge("", plural(entry.attempts, "try", "tries")),
    status !== "completed" && badge(status),
    entry.unresolved ? badge("unresolved") : entry.effect && entry.effect !== "applied" && badge(entry.effect),
  ];
}

function body(entry, target) {
  return h("div.more", null,
    facts({
      Kind: entry.kind,
      Status: entry.status,
      Started: dateTime(entry.started_at),
      Ended: entry.ended_at && dateTime(entry.ended_at),
      Tries: TRIED.includes(entry.kind) && entry.attempts,
      Effect: entry.effect,
      Undo: entry.undo,
      "For step": target && `${target.number}, ${target.name}`,
      Child: entry.child && h("a", { href: runLink(entry.child) }, entry.child),
      "Resolved as": entry.resolved_as,
      Note: entry.note,
    }),
    entry.error && failure(entry.error),
    entry.result !== null && jsonView(entry.result));
}
