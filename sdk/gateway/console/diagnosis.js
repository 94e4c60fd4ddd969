// Says in words why a run is where it is, and offers what would move it on.

import { h } from "./dom.js";
import { length, millis, MINUTE, number, plural } from "./format.js";
import { runLink } from "./links.js";
import { isRetrying, TRIED } from "./step.js";
import { disclosure, errorText } from "./widgets.js";

const STEPS_SHOWN = 10;
const ENDINGS = { compensating: "Rolling back", failed: "The run failed", cancelled: "The run was cancelled", expired: "The run expired" };

const notice = (tone, title, button, ...content) =>
  h("section.notice", { "data-tone": tone }, h("header", null, h("h2", null, title), button), content);

const primary = (text, onclick) => h("button.primary", { onclick, "data-key": text }, text);

export function diagnosis(run, actions, opened) {
  const cause = (lead) => run.error && [
    h("p", null, lead, run.error.step && ["At ", h("b", null, run.error.step), ": "], h("code", null, errorText(run.error))),
    run.error.traceback && disclosure(opened, "traceback", "Traceback", () => h("pre", null, run.error.traceback)),
  ];
  const unresolved = run.history.filter((entry) => entry.unresolved);
  const isBlocked = run.status === "blocked";
  const undone = run.history.filter((entry) => entry.effect === "undone").length;
  return [
    isBlocked && notice("warn", "Blocked: the deployed code doesn't fit this run", primary("Resume", actions.resume), cause(),
      h("p.muted", null, "Nothing has been lost. Deploy code that matches, or revert the last deploy, and the run goes on by itself.")),
    unresolved.length > 0 && unresolvedNotice(run, unresolved, actions, !isBlocked && cause(`${ENDINGS[run.status]}. `)),
    !unresolved.length && run.status in ENDINGS &&
      notice({ compensating: "undo", cancelled: "plain" }[run.status] ?? "bad",
        `${ENDINGS[run.status]}${undone ? `, with ${plural(undone, "step")} undone` : ""}`, null, cause()),
    run.awaiting.length > 0 &&
      notice("wait", `Waiting for the signal ${run.awaiting.join(" or ")}`, primary("Send signal", () => actions.signal(run.awaiting[0])), waitHints(run)),
    run.status === "waiting" && run.error && notice("warn", "A signal doesn't fit the deployed code", primary("Resume", actions.resume), cause()),
    run.held && notice("busy", "Held up", null, h("p", null, run.held)),
    !isBlocked && slowNotice(run),
  ];
}

function slowNotice(run) {
  const isOpen = (entry) => TRIED.includes(entry.kind) && !entry.ended_at;
  const slow = run.history.filter((entry) => isOpen(entry) && (entry.why || isRetrying(entry) || Date.now() - millis(entry.started_at) > MINUTE));
  const says = (entry) => entry.why ?? (isRetrying(entry)
    ? [`Still being tried after ${length(entry)}. Its last failure was `, h("code", null, errorText(entry.error))]
    : `No outcome after ${length(entry)}. It is still running, or no pod serves its queue.`);
  return slow.length > 0 && notice("busy", `Held up by ${plural(slow.length, "step")}`, null,
    h("ul", null, slow.slice(0, STEPS_SHOWN).map((entry) => h("li", null, h("b", null, entry.name), h("span", null, says(entry))))));
}

function unresolvedNotice(run, unresolved, actions, cause) {
  const lastUndo = new Map(run.history.filter((entry) => entry.kind === "compensation").map((entry) => [entry.of, entry]));
  const hasFailed = (entry) => ["failed", "expired"].includes(lastUndo.get(entry.number)?.status);
  const ordered = unresolved.toReversed().sort((a, b) => hasFailed(b) - hasFailed(a));
  const item = (entry) => h("li", null,
    h("b", null, entry.name),
    h("span", null, entry.why, entry.child && [": ", h("a", { href: runLink(entry.child) }, entry.child)]),
    h("button", { onclick: () => actions.resolve(entry), "aria-label": `Resolve ${entry.name}`, "data-key": `resolve:${entry.number}` }, "Resolve"));
  const title = `${hasFailed(ordered[0]) ? "The rollback didn't finish: " : ""}${plural(unresolved.length, "step")} may still be applied`;
  const rest = ordered.length - STEPS_SHOWN;
  const canResume = run.status !== "blocked" && unresolved.some((entry) => !entry.settling && (entry.undo || entry.child));
  return notice("warn", title, canResume && primary("Resume", actions.resume),
    h("ul", null, ordered.slice(0, STEPS_SHOWN).map(item), rest > 0 && h("li.muted", null, `and ${number(rest)} more`)), cause);
}

function waitHints(run) {
  const open = run.history.findLast((entry) => entry.kind === "signal" && entry.status === "waiting" && entry.of);
  const parked = open && run.history.find((entry) => entry.number === open.of);
  const unread = [...new Set(run.history.filter((entry) => entry.status === "unread").map((entry) => entry.name))];
  return [
    parked?.error && h("p", null, h("b", null, parked.name), " failed, and the signal tries it again. ", h("code", null, errorText(parked.error))),
    unread.length > 0 && h("p", null, "It was sent ", h("b", null, unread.slice(0, STEPS_SHOWN).join(", ")), ", which it hasn't read."),
  ];
}
