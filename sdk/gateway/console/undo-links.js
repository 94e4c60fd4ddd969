// The brackets beside the timeline that join each undo to its step.

import { h } from "./dom.js";

const MOST_LANES = 6; // past that, a row's own "undoes" note is the only link

/** How many lanes the rows need, and a function that draws one row's piece of every bracket. */
export function undoLinks(entries) {
  const rowOf = new Map(entries.map((entry, row) => [entry.number, row]));
  const byStep = new Map();
  entries.forEach((entry, row) => {
    if (entry.kind !== "compensation" || !rowOf.has(entry.of)) return;
    byStep.set(entry.of, [...(byStep.get(entry.of) ?? [rowOf.get(entry.of)]), row]);
  });
  const brackets = [];
  for (const rows of [...byStep.values()].sort((a, b) => a.at(-1) - a[0] - (b.at(-1) - b[0]))) {
    const crossed = brackets.filter((other) => other.rows[0] < rows.at(-1) && rows[0] < other.rows.at(-1));
    const lane = Math.max(-1, ...crossed.map((other) => other.lane)) + 1;
    if (lane < MOST_LANES) brackets.push({ rows, lane, failed: Boolean(entries[rows.at(-1)].error) });
  }
  function pieces(row) {
    return brackets.map(({ rows, lane, failed }) => {
      if (row < rows[0] || row > rows.at(-1)) return null;
      const piece = row === rows[0] ? "first" : row === rows.at(-1) ? "last" : rows.includes(row) ? "tap" : "through";
      return h(`i.bracket.${piece}`, { "data-tone": failed ? "bad" : "undo", style: { "--lane": lane } });
    });
  }
  return { lanes: Math.max(-1, ...brackets.map((each) => each.lane)) + 1, pieces };
}
