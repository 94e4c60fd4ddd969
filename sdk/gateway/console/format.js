// Numbers, lengths of time and moments as text.

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

const UNITS = [[DAY, "d"], [HOUR, "h"], [MINUTE, "m"], [SECOND, "s"]];

export const millis = (moment) => new Date(moment).getTime();

export const number = (value) => value.toLocaleString("en");

export const plural = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;

export function duration(ms) {
  if (ms < SECOND) return `${Math.max(0, Math.round(ms))}ms`;
  if (ms < MINUTE) return `${Number((ms / SECOND).toFixed(ms < 10 * SECOND ? 2 : 0))}s`;
  const index = UNITS.findIndex(([size]) => ms >= size);
  const [[large, largeName], [small, smallName]] = UNITS.slice(index);
  const rest = Math.floor((ms % large) / small);
  return `${Math.floor(ms / large)}${largeName}${rest ? ` ${rest}${smallName}` : ""}`;
}

/** From a thing's start to its end, or to now. */
export const length = (thing) => duration((thing.ended_at ? millis(thing.ended_at) : Date.now()) - millis(thing.started_at));

export function ago(moment) {
  const ms = Date.now() - millis(moment);
  return ms < 10 * SECOND ? "just now" : `${duration(ms)} ago`;
}

export const dateTime = (moment) => new Date(moment).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" });
