// Messages that were refused, with their causes, and sending them again.

import { get, post } from "./api.js";
import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { dateTime, number, plural } from "./format.js";
import { live } from "./live.js";
import { badge, card, disclosure, empty, facts, heading, when } from "./widgets.js";

const PAGE = 100;
const MOST_SHOWN = 2500;

export function deadLettersPage({ signal }) {
  const opened = new Set();
  const chosen = new Set();
  let limit = PAGE;

  const replay = (ids) => ask({
    title: `Replay ${plural(ids.length, "dead letter")}?`,
    text: "Each goes to its topic again, and can be replayed only once. If its cause still stands, it comes back as a new letter.",
    confirm: "Replay",
    async submit() {
      const answers = await post("dead-letters/replay", { ids });
      chosen.clear();
      await view.refresh();
      return `Replayed ${plural(answers.filter((each) => each.sent).length, "letter")}.`;
    },
  });

  function choose(ids, isChosen) {
    for (const id of ids) chosen[isChosen ? "add" : "delete"](id);
    view.redraw();
  }

  const box = (label, ids) => h("input", {
    type: "checkbox",
    "aria-label": label,
    "data-key": label,
    disabled: !ids.length,
    checked: ids.length > 0 && ids.every((id) => chosen.has(id)),
    onchange: (event) => choose(ids, event.target.checked),
  });

  const replayable = (letters) => letters.filter((letter) => !letter.replayed && !letter.not_replayable).map((letter) => letter.id);

  function row(letter) {
    const ids = replayable([letter]);
    const summary = [badge("failed", letter.error), h("span.grow", { title: letter.cause }, letter.cause), h("code.muted", null, letter.source), when(letter.time)];
    const action = ids.length
      ? h("button", { onclick: () => replay(ids), "aria-label": `Replay ${letter.id}` }, "Replay")
      : letter.replayed ? badge("replayed") : h("span.muted", { title: letter.not_replayable }, "No replay");
    return h("div.letter", null, box(`Choose ${letter.id}`, ids), disclosure(opened, letter.id, summary, () => body(letter)), action);
  }

  const view = live(signal, () => get("dead-letters", { limit }), (letters) => {
    if (!letters.length) return card(null, null, empty("No dead letters", "Every message so far has been applied, or answered with its refusal."));
    const more = () => view.refresh((limit *= 5));
    return h("section.card", null,
      h("header", null,
        h("label", null, box("Choose all", replayable(letters)), h("h2", null, plural(letters.length, "letter"))),
        h("button.primary", { disabled: !chosen.size, onclick: () => replay([...chosen]) }, `Replay chosen (${number(chosen.size)})`)),
      h("div.list", null, letters.map(row)),
      letters.length === limit && h("footer", null, `The newest ${number(limit)}.`, limit < MOST_SHOWN && h("button", { onclick: more }, "Show more")));
  });
  return [heading("Dead letters", "Messages that were refused, newest first. Mend the cause, then replay them."), view.element];
}

function body(letter) {
  return h("div.more", null,
    facts({ Id: letter.id, Key: letter.key, Offset: letter.offset >= 0 && String(letter.offset), Refused: dateTime(letter.time) }),
    h("div.failure", null, h("p", null, letter.cause)),
    letter.not_replayable && h("p", null, `It can't be replayed: ${letter.not_replayable}.`),
    letter.value && h("pre", null, letter.value));
}
