// Maps moments to percentages of a track. A wait that would dwarf every step is folded into a narrow band.

import { DAY, duration, HOUR, MINUTE, SECOND } from "./format.js";

const MOST_FOLDS = 4;
const FOLD_PERCENT = 9;
const FOLD_RATIO = 4; // how many times longer than all the unfolded time a wait must be
const TICK_PERCENT = 13; // the least room for a label
const STEPS = [
  ...[1, 2, 5, 10, 20, 50, 100, 200, 500],
  ...[SECOND, MINUTE].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((count) => count * unit)),
  ...[1, 2, 6, 12].map((count) => count * HOUR),
  ...[1, 2, 7, 30, 365].map((count) => count * DAY),
];

function foldsAmong(moments) {
  const gaps = moments.slice(1).map((to, index) => ({ from: moments[index], to, ms: to - moments[index] }));
  gaps.sort((a, b) => b.ms - a.ms);
  let rest = moments.at(-1) - moments[0];
  let count = 0;
  gaps.slice(0, MOST_FOLDS).forEach((gap, index) => {
    rest -= gap.ms;
    if (rest > 0 && gap.ms >= SECOND && gap.ms > FOLD_RATIO * rest) count = index + 1;
  });
  return gaps.slice(0, count).sort((a, b) => a.from - b.from);
}

/** `moments` are the times in ms at which anything began or ended. Labels count from `origin`. */
export function timeAxis(moments, origin) {
  const sorted = [...new Set(moments)].sort((a, b) => a - b);
  const [first, last] = [sorted[0], sorted.at(-1)];
  const gaps = foldsAmong(sorted);
  const perMs = (100 - gaps.length * FOLD_PERCENT) / Math.max(1, gaps.reduce((ms, gap) => ms - gap.ms, last - first));
  const at = (moment) =>
    gaps.reduce((percent, gap) => percent + (moment >= gap.to ? FOLD_PERCENT - gap.ms * perMs : 0), (moment - first) * perMs);

  const step = STEPS.find((ms) => ms * perMs >= TICK_PERCENT) ?? Infinity;
  const ticks = [first, ...gaps.map((gap) => gap.to)].flatMap((from, index) => {
    const end = at(gaps[index]?.from ?? last) - TICK_PERCENT / 2;
    const own = [];
    for (let ms = 0; at(from) + ms * perMs <= end; ms += step) {
      const label = ms && from !== origin ? `+${duration(ms)}` : duration(from + ms - origin);
      own.push({ left: at(from) + ms * perMs, label });
    }
    return own;
  });
  return { at, ticks, folds: gaps.map((gap) => ({ left: at(gap.from), width: FOLD_PERCENT, label: duration(gap.ms) })) };
}
