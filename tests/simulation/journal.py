"""Reads each commit that lands into facts, and applies the checks that belong to that moment."""

from collections import Counter, defaultdict

import msgspec
from simulation import conduct, promise
from simulation.facts import RunFacts

from sagastream.processors.runs.records import CHILD, INTENT, Head, Step
from sagastream.schemas import wire
from sagastream.schemas.events import decode_event
from sagastream.schemas.runs import FINAL_STATUSES
from sagastream.topics import names

_head = msgspec.msgpack.Decoder(Head).decode
_step = msgspec.msgpack.Decoder(Step).decode
_json = msgspec.json.decode


class Journal:
    def __init__(self, agenda, nodes):
        self.runs = {}
        self.entity_events = defaultdict(list)  # by wallet
        self.refs = Counter()  # how often each intent was applied
        self.resumed = False
        self.open_until_now = set()  # the runs of the last commit that weren't closing before it
        self.causes_to_block = ["Trouble"]  # a worker that says it can't run a task
        self.cues = defaultdict(list)  # by how many commits are to land first: what is to happen right after
        self.on_unresolved = None  # called with each run that has changed and has unresolved steps
        self._commits = 0
        self._agenda = agenda
        self._nodes = nodes
        self._by_key = {}
        self._by_ref = {}

    def attempt_of(self, task):
        """The step that a task does or undoes."""
        return self._by_key[task.step_key or task.key]

    def commit(self, outputs, direct_tasks, changes, oldest_unread):
        self._commits += 1
        for cue in self.cues.pop(self._commits, ()):
            self._agenda.after(self._agenda.up_to(30) - 1, *cue)
        changed = self._read_records(changes, oldest_unread)
        self.open_until_now = {run.id for run in changed if run.frozen is None}
        for run in changed:
            if (link := run.head.parent) is not None:
                conduct.check_close_arrived(self.runs[link.run_id].attempt(link.step), run, oldest_unread)
        tasks = [*direct_tasks, *(wire.decode(out[3]) for out in outputs if out[0].startswith(names.TASKS))]
        for task in tasks:
            if task.step_key is None:
                self._task(task)
        ended = []
        for topic, _, _, value, _ in outputs:
            if topic == names.EVENTS:
                event = decode_event(value)
                self._agenda.say(event.key, event.type, event.payload)
                if event.stream is not None:
                    self._entity_event(event)
                elif self._run_event(self.runs[event.key], event):
                    ended.append(self.runs[event.key])
        for task in tasks:
            if task.step_key is not None:
                conduct.check_undo_task(self.attempt_of(task), task, self.resumed)
        for run in changed:
            conduct.check_nothing_new(run)
            conduct.check_raised_blocks(run)
            if run.head.unresolved and self.on_unresolved:
                self.on_unresolved(run.id)
        for run in ended:
            promise.check_ending(run)

    def _read_records(self, changes, oldest_unread):
        changed, steps = {}, []
        for records, _ in changes.values():
            for key, value in records.items():
                if key[0] == ord("r") and value is not None:
                    run_id = key[1:].decode()
                    run = changed[run_id] = self.runs.get(run_id) or self.runs.setdefault(run_id, RunFacts(run_id))
                    run.head = _head(value)
                    steps += [(run_id, step.number, step) for step in run.head.steps]
                elif key[0] == ord("s"):
                    number, _, run_id = key[1:].decode().partition(":")
                    steps.append((run_id, int(number), value and _step(value)))
        for run_id, number, step in steps:
            if step is None:
                self.runs[run_id].steps.pop(number, None)
            else:
                conduct.check_timer(self.runs[run_id], step, oldest_unread)
                self._read_step(self.runs[run_id], step)
        return changed.values()

    def _read_step(self, run, step):
        new, run.steps[step.number] = step.number not in run.steps, step
        if step.members is not None and step.members.fail_fast and step.members.failed:
            run.failing_blocks[step.number] = step
        if new and step.kind == INTENT:
            ref = _json(step.undo.args)["ref"].removeprefix("undo ")
            attempt = self._by_ref[ref] = run.attempt(step.number)
            attempt.node = self._nodes[int(ref.rpartition(" ")[2])]
        if (attempt := run.attempts.get(step.number)) is not None and attempt.note != step.note:
            # A child that is listed only for its own steps must still be undone, should its parent roll back.
            undo_is_due = step.kind != CHILD or run.head.rolled_back or attempt.abandoned or step.undo is None
            attempt.note = step.note
            attempt.excused = step.note is not None and bool(undo_is_due or step.undo.step)

    def _task(self, task):
        attempt = self.runs[task.run_id].attempt(task.step)
        attempt.node = self._nodes[_json(task.args)["node"]]
        attempt.silent.add(task.delivery)
        if self._by_key.setdefault(task.key, attempt) is not attempt:
            attempt.broke("keys", "shares its idempotency key with another step")
        conduct.check_task(attempt, task)

    def _entity_event(self, event):
        if event.type == "intent.rejected":
            return
        self.entity_events[event.key].append(event)
        if ref := event.payload.get("ref"):
            self.refs[ref] += 1
            verb, _, step = ref.partition(" ")
            if (attempt := self._by_ref.get(step)) is not None:
                if verb == "do":
                    attempt.applied = True
                else:
                    attempt.undone.add("real")

    def _run_event(self, run, event):
        """Says whether it was the final one."""
        run.seq += 1
        if event.seq != run.seq:
            run.broke("events", f"has seq {event.seq} where {run.seq} is due")
        subject, _, verb = event.type.partition(".")
        payload = event.payload
        if subject in ("action", "child"):
            self._step_event(run.attempt(payload["step"]), verb, event)
        elif subject == "compensation":
            attempt = run.attempt(payload["step"])
            if verb == "started":
                conduct.check_undo_order(attempt)
            attempt.undo = verb
            attempt.undo_failures += verb == "failed"
        elif subject == "signal":
            if payload["id"] in run.signals:
                run.broke("signals", f"took signal {payload['id']} twice")
            run.signals[payload["id"]] = payload["name"]
        elif verb == "started":
            self._started(run, event)
        elif verb == "blocked":
            if payload["error"]["type"] not in self.causes_to_block:
                run.broke("blocked", payload["error"])
        elif verb in FINAL_STATUSES:
            if run.end is not None:
                run.broke("events", "has a second final event")
            run.end = event
            if (link := run.head.parent) is not None:
                self.runs[link.run_id].attempt(link.step).applied = verb == "completed"
            return True
        return False

    def _started(self, run, event):
        if run.start is not None:
            run.broke("events", "started twice")
        run.start = event
        if (link := run.head.parent) is not None:
            attempt = self.runs[link.run_id].attempt(link.step)
            attempt.child, attempt.node = run, self._nodes[int(event.payload["tags"]["node"])]

    def _step_event(self, attempt, verb, event):
        if verb == "started":
            self._by_key[f"{attempt.run.head.incarnation}-{attempt.number}"] = attempt
        elif verb == "closed":
            attempt.closed = True
        elif attempt.succeeded or (attempt.failed and verb == "failed"):
            attempt.broke("events", "has a second outcome")
        elif verb == "failed":
            attempt.failed = True
            conduct.check_failure(attempt, event.payload["error"])
        else:
            attempt.succeeded, attempt.succeeded_after_end = True, attempt.run.end is not None
