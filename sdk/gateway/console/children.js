// A run's descendants as a tree. Only a few are read unasked, so a parent of 10,000 costs no more reads than one of ten.

import { get, path } from "./api.js";
import { h } from "./dom.js";
import { length, number } from "./format.js";
import { runLink } from "./links.js";
import { badge, card } from "./widgets.js";

const READ_UNASKED = 8;
const FIRST_SHOWN = 20;
const MOST_SHOWN = 1000;

const urgency = (entry) => (entry.unresolved ? 0 : !entry.ended_at ? 1 : entry.status !== "completed" ? 2 : 3);

function childrenOf(run) {
  const children = run.history.filter((entry) => entry.child);
  return children.length > FIRST_SHOWN ? children.sort((a, b) => urgency(a) - urgency(b)) : children;
}

export function childTree(refresh, redraw) {
  const asked = new Set();
  const limits = new Map();

  /** Pairs of a descendant's id and its info. One that can't be read, having been pruned, has null. */
  async function load(run) {
    const found = new Map();
    let unasked = READ_UNASKED;
    for (let level = [run]; level.length; ) {
      const ids = level.flatMap(childrenOf).map((entry) => entry.child).filter((id) => !found.has(id) && (asked.has(id) || unasked-- > 0));
      const infos = await Promise.all(ids.map((id) => get(path`runs/${id}`).catch(() => null)));
      ids.forEach((id, index) => found.set(id, infos[index]));
      level = infos.filter(Boolean);
    }
    return [...found];
  }

  function branch(run, found) {
    const children = childrenOf(run);
    const limit = limits.get(run.run_id) ?? FIRST_SHOWN;
    const more = () => redraw(limits.set(run.run_id, Math.min(MOST_SHOWN, limit * 5)));
    return children.length > 0 && h("ul.tree", null,
      children.slice(0, limit).map((entry) => node(entry, found)),
      children.length > limit && h("li", null, h("div", null,
        h("span.muted", null, `and ${number(children.length - limit)} more, with those that need attention listed first`),
        limit < MOST_SHOWN && h("button.quiet", { onclick: more }, "Show more"))));
  }

  function node(entry, found) {
    const info = found.get(entry.child);
    const isUnread = !found.has(entry.child);
    found.set(entry.child, null); // ids can be reused, so a run could turn up beneath itself
    return h("li", null,
      h("div", null,
        badge(info?.status ?? entry.status),
        h("b", null, entry.name),
        h("a.id", { href: runLink(entry.child), title: entry.child }, entry.child),
        (entry.unresolved || info?.unresolved.length > 0) && badge("unresolved"),
        entry.effect === "undone" && badge("undone"),
        info?.awaiting.length > 0 && badge("waiting", `awaits ${info.awaiting.join(", ")}`),
        isUnread && h("button.quiet", { onclick: () => refresh(asked.add(entry.child)) }, "Expand"),
        h("span.took", null, length(info ?? entry))),
      info && branch(info, found));
  }

  function draw(run, descendants) {
    const counts = new Map();
    for (const { status } of childrenOf(run)) counts.set(status, (counts.get(status) ?? 0) + 1);
    const summary = [...counts].map(([status, count]) => `${number(count)} ${status}`).join(" · ");
    return counts.size > 0 && card("Children", h("span.muted", null, summary), branch(run, new Map(descendants)));
  }

  return { load, draw };
}
