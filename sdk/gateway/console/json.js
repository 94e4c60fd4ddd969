// Users' JSON, with numbers kept as they were written even where a JavaScript number would round them.

import { h } from "./dom.js";

export function parse(text) {
  return JSON.parse(text, (_, value, context) =>
    typeof value === "number" && context && context.source !== String(value)
      ? JSON.rawJSON(context.source.replace(/E0$/, "")) // the mark of an exact decimal
      : value,
  );
}

/** `fields` as JSON, with what the user typed put in untouched under `name`. */
export function withTyped(fields, name, text) {
  try {
    JSON.parse(text);
  } catch (error) {
    throw new Error(`The ${name} isn't JSON: ${error.message}`);
  }
  return `{"${name}":${text},${JSON.stringify(fields).slice(1)}`;
}

const STRINGS = /("[^"\\]*(?:\\.[^"\\]*)*":?)/;
const COLOURED_CHARACTERS = 50_000;

export function jsonView(value) {
  const text = JSON.stringify(value, null, 2);
  if (text.length > COLOURED_CHARACTERS) return h("pre", null, text);
  const coloured = (part, index) => (index % 2 ? h(part.endsWith(":") ? "span.key" : "span.text", null, part) : part);
  return h("pre", null, text.split(STRINGS).map(coloured));
}
