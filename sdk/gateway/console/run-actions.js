// What a person can do to a run. Each asks first, and says what it will and won't undo.

import { path, post } from "./api.js";
import { ask, choices, field } from "./dialog.js";
import { h } from "./dom.js";
import { number } from "./format.js";
import { withTyped } from "./json.js";

const NAMES_SHOWN = 12;
const TOO_LATE = "Nothing changed: the run had ended or was rolling back.";

function stepList(intro, lines) {
  const rest = lines.length - NAMES_SHOWN;
  const items = [...lines.slice(0, NAMES_SHOWN), ...(rest > 0 ? [`and ${number(rest)} more`] : [])];
  return lines.length > 0 && h("div.steps", null, intro, h("ul", null, items.map((line) => h("li", null, line))));
}

export function runActions(run, refresh) {
  const send = (action, body) => post(path`runs/${run.run_id}/${action}`, body).finally(refresh);
  const applied = run.history.filter((entry) => entry.effect === "applied");
  const reason = () => field("Reason (optional)", { name: "reason" });
  const stop = (action, done) => async (form) => ((await send(action, { reason: form.reason || null })).changed ? done : TOO_LATE);
  return {
    signal(name) {
      // One id for the dialog, so that sending again after a lost answer delivers it once.
      const id = `console-${crypto.getRandomValues(new Uint32Array(3)).join("-")}`;
      ask({
        title: "Send a signal",
        text: "The run reads it when it next waits for a signal of this name.",
        content: [
          field("Name", { name: "name", value: name, required: true, list: "awaited" }),
          choices("awaited", run.awaiting),
          field("Payload (JSON, optional)", { name: "payload", rows: 5 }, "textarea"),
        ],
        confirm: "Send",
        async submit(form) {
          await send("signal", withTyped({ name: form.name, id }, "payload", form.payload.trim() || "null"));
          return `Sent ${form.name}.`;
        },
      });
    },
    cancel: () => ask({
      title: "Cancel without undoing?",
      text: "The run stops for good and nothing is undone. To roll it back, go back and choose Compensate.",
      content: [stepList("These steps stay applied:", applied.map((entry) => entry.name)), reason()],
      confirm: "Cancel the run",
      danger: true,
      submit: stop("cancel", "Cancelled."),
    }),
    compensate: () => ask({
      title: "Roll this run back?",
      text: "Steps in flight settle first. Then the undos run, latest step first, and the run ends as cancelled.",
      content: [
        stepList("These undos will run:", applied.filter((entry) => entry.undo).reverse().map((entry) => `${entry.undo}, for ${entry.name}`)),
        stepList("These steps have no undo:", applied.filter((entry) => !entry.undo).map((entry) => entry.name)),
        reason(),
      ],
      confirm: "Roll back",
      danger: true,
      submit: stop("compensate", "Rolling back."),
    }),
    resume: () => ask({
      title: "Resume this run?",
      text: run.error?.type === "SignalMisfit"
        ? "The signals that don't fit become dead letters, and the run goes on without them."
        : run.status === "blocked"
        ? "The run is tried against the deployed code again. If that still doesn't match, it stays blocked."
        : "The undos that failed or never ran are tried again, its children's included. Mend what made them fail first.",
      confirm: "Resume",
      submit: async () => ((await send("resume")).changed ? "Resumed." : "There was nothing to retry."),
    }),
    resolve: (entry) => ask({
      title: `Mark ${entry.name} as resolved?`,
      text: "Do this once you have dealt with the step yourself. Its undo will not run, and this can't be taken back.",
      content: [
        field("What was done", { name: "note", required: true, rows: 3 }, "textarea"),
        h("label", null, h("input", { type: "checkbox", name: "applied" }), " It stays applied, instead of having been undone"),
      ],
      confirm: "Mark resolved",
      danger: true,
      async submit({ note, applied }) {
        await send("resolve", { step: entry.number, note, applied: Boolean(applied) });
        return `Resolved ${entry.name}.`;
      },
    }),
  };
}
