// Keeps part of a page up to date.

import { fill, h } from "./dom.js";

const POLL_MS = 2000;
const REDRAW_MS = 10_000; // for ages and open bars, which change while the data doesn't
const REST_FACTOR = 5; // a slow read is repeated less often, so that an open tab never keeps the gateway busy

/** Draws what `load` gives into `element`, again and again until `signal` aborts. */
export function live(signal, load, draw) {
  const problem = h("p.problem", { role: "alert" });
  const content = h("div.stack", null, h("div.loading", { "aria-label": "Loading" }));
  let data, drawnText, drawnAt, timer;
  let latest = 0;

  function redraw() {
    drawnAt = Date.now();
    fill(content, draw(data));
  }

  async function refresh() {
    const [turn, began] = [++latest, Date.now()];
    clearTimeout(timer);
    try {
      const loaded = await load();
      if (turn !== latest) return;
      data = loaded;
      const text = JSON.stringify(data);
      const isStale = Date.now() - drawnAt > REDRAW_MS && getSelection().isCollapsed;
      if (text !== drawnText || isStale) redraw();
      drawnText = text;
      fill(problem);
    } catch (error) {
      if (turn !== latest) return;
      fill(problem, error.message);
      if (data === undefined) fill(content);
    }
    timer = setTimeout(poll, Math.max(POLL_MS, REST_FACTOR * (Date.now() - began)));
  }

  function poll() {
    if (signal.aborted) return;
    if (document.hidden) timer = setTimeout(poll, POLL_MS);
    else refresh();
  }

  refresh();
  return { element: h("div.stack", null, problem, content), refresh, redraw };
}
