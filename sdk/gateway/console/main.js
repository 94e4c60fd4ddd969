// Shows the page that the address names.

import { get } from "./api.js";
import { deadLettersPage } from "./dead-letters.js";
import { fill, h } from "./dom.js";
import { entityPage } from "./entity.js";
import { here } from "./links.js";
import { referencePage } from "./reference.js";
import { runPage } from "./run.js";
import { runsPage } from "./runs.js";
import { sagasPage } from "./sagas.js";

const THEME = "sagastream-theme";
const PAGES = new Map([
  ["runs", runsPage],
  ["run", runPage],
  ["sagas", sagasPage],
  ["entities", entityPage],
  ["dead-letters", deadLettersPage],
  ["api", referencePage],
]);

const root = document.documentElement;
const main = document.querySelector("main");
let leaving = new AbortController();

function show(app) {
  leaving.abort();
  leaving = new AbortController();
  const { page, params } = here();
  const section = page === "run" || !PAGES.has(page) ? "runs" : page;
  for (const each of document.querySelectorAll("nav a")) {
    each.ariaCurrent = each.hash === `#/${section}` ? "page" : null;
    if (each.ariaCurrent) document.title = `${params.id ?? each.textContent} · ${app.name}`;
  }
  fill(main, (PAGES.get(page) ?? runsPage)({ app, params, signal: leaving.signal }));
  scrollTo(0, 0);
}

root.dataset.theme = localStorage.getItem(THEME) ?? "";
document.getElementById("theme").addEventListener("click", () => {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem(THEME, (root.dataset.theme = isDark ? "light" : "dark"));
});

try {
  const app = await get("app");
  fill(document.getElementById("app"), h("strong", null, app.name), app.host);
  addEventListener("hashchange", () => show(app));
  show(app);
} catch (error) {
  fill(main, h("p.problem", { role: "alert" }, error.message));
}
