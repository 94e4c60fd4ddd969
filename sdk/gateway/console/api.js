// Calls to the gateway. The token stays in this tab's session storage, and travels only in a header.

import { ask, field } from "./dialog.js";
import { parse } from "./json.js";

const TOKEN = "sagastream-token";
let asking = null;

/** A path whose interpolated parts are escaped: path`runs/${id}`. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export function get(where, params = {}) {
  const pairs = Object.entries(params).flatMap(([key, value]) => [value].flat().map((each) => [key, each]));
  return call(`${where}?${new URLSearchParams(pairs.filter(([, value]) => value))}`, {});
}

/** `body` is an object, or JSON as text. */
export function post(where, body = {}) {
  return call(where, { method: "POST", body: typeof body === "string" ? body : JSON.stringify(body) });
}

async function call(where, options) {
  const token = sessionStorage.getItem(TOKEN);
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(`api/${where}`, { ...options, headers }).catch(() => {
    throw new Error("The gateway doesn't answer. Is `sagastream serve` running?");
  });
  if (response.status === 204) return null;
  if (response.status === 401) {
    if (token === sessionStorage.getItem(TOKEN)) await (asking ??= askForToken(token).finally(() => (asking = null)));
    return call(where, options);
  }
  const isJson = response.headers.get("Content-Type") === "application/json";
  const answer = isJson ? parse(await response.text()) : null;
  if (response.ok) return answer;
  throw new Error(answer?.error?.message ?? `The gateway answered ${response.status}.`);
}

function askForToken(refused) {
  return ask({
    title: "This gateway needs its token",
    text: refused ? "That token was refused. Try again." : "Enter the value of SAGASTREAM_TOKEN. This tab keeps it until it closes.",
    content: field("Token", { name: "token", type: "password", required: true, pattern: "[ -~]+", autocomplete: "off" }),
    confirm: "Sign in",
    dismissable: false,
    submit: ({ token }) => sessionStorage.setItem(TOKEN, token.trim()),
  });
}
