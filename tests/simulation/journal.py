"""Reads each commit that lands into facts, and applies the checks that belong to that moment."""

from collections import Counter, defaultdict
from operator import itemgetter

import msgspec
from simulation import conduct, deadlines, promise
from simulation.facts import RunFacts
from simulation.service import Service

from sagastream.processors.runs.records import Head, StoredStep
from sagastream.processors.runs.steps import EXPIRED, ActionRecord, BlockRecord, IntentRecord, Undoable
from sagastream.schemas import wire
from sagastream.schemas.events import decode_event
from sagastream.schemas.runs import FINAL_STATUSES
from sagastream.topics import names

_head = msgspec.msgpack.Decoder(Head).decode
_step = msgspec.msgpack.Decoder(StoredStep).decode
_json = msgspec.json.decode


class Journal:
    def __init__(self, agenda, nodes):
        self.runs = {}
        self.service = Service()
        self.acknowledged = defaultdict(list)  # by run: each signal and cancel, with when the log took it
        self.entity_events = defaultdict(list)  # by wallet
        self.refs = Counter()  # how often each intent was applied
        self.asked = defaultdict(set)  # by run, even before it exists
        self.causes_to_block = ["Trouble"]  # a worker that says it can't run a task
        self.isolates = True  # whether the limit on deliveries leaves room to find the action that kills its process
        self.cues = defaultdict(list)  # by how many commits are to land first: what is to happen right after
        self.on_unresolved = []  # to call with each run that has changed and has unresolved steps
        self._open_until_now = set()  # the runs of the last commit that weren't closing before it
        self._commits = 0
        self._agenda = agenda
        self._nodes = nodes
        self._by_key = {}
        self._by_ref = {}
        self._by_task = {}
        self._granted = set()

    def attempt_of(self, message):
        """The attempt that a task, or a message about one, does or undoes. None if no commit has had the task."""
        attempt = self._by_task.get((message.incarnation, message.step))
        return attempt and attempt.holder

    def granted(self, claim, grant):
        attempt = self.attempt_of(claim)
        if claim.step in attempt.undos:
            return
        if grant.verdict == "run":
            if claim.run_id not in self._open_until_now:
                attempt.broke("forward work", "was granted to a worker after its run began to close")
            attempt.silent.add(grant.delivery)
            self._granted.add((claim.incarnation, claim.step, grant.delivery))
        elif grant.verdict == "drop" and (claim.orderly or not claim.redelivery):
            granted = (claim.incarnation, claim.step, claim.delivery) in self._granted
            if not granted and claim.delivery not in attempt.begun:  # so its run knows that it never began
                attempt.silent.discard(claim.delivery)

    def commit(self, outputs, direct_tasks, changes, log):
        self._commits += 1
        for cue in self.cues.pop(self._commits, ()):
            self._agenda.after(self._agenda.up_to(30) - 1, *cue)
        changed, fired = self._read_records(changes)
        self._open_until_now = {run.id for run in changed if run.frozen is None}
        for run in changed:
            if (link := run.head.parent) is not None:
                conduct.check_close_arrived(self.runs[link.run_id].attempt(link.step), run, log.is_idle)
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
                self._undo_task(task)
        for run, what, due in fired:
            deadlines.check_fired(run, what, due, log.oldest_unread(run.id), self.acknowledged[run.id])
        for run in changed:
            conduct.check_nothing_new(run)
            conduct.check_raised_blocks(run)
            for react in self.on_unresolved if run.head.unresolved else ():
                react(run.id)
        for run in ended:
            promise.check_ending(run)

    def _read_records(self, changes):
        """Gives the runs that have changed, and the deadlines that have fired."""
        changed, steps, fired = {}, [], []
        for records, _ in changes.values():
            for key, value in records.items():
                if key[0] == ord("r") and value is not None:
                    run_id = key[1:].decode()
                    run = changed[run_id] = self.runs.get(run_id) or self._new_run(run_id)
                    before, run.head = run.head, _head(value)
                    deadlines.check_clock(run, before)
                    if before is not None and before.deadline and run.head.closing == EXPIRED:
                        fired.append((run, "its deadline", before.deadline))
                    steps += [(run_id, step.number, step) for step in run.head.steps]
                elif key[0] == ord("s"):
                    number, _, run_id = key[1:].decode().partition(":")
                    steps.append((run_id, int(number), value and _step(value).step))
        for run_id, number, step in sorted(steps, key=itemgetter(1)):
            run = self.runs[run_id]
            if step is None:
                run.steps.pop(number, None)
                continue
            if due := deadlines.fired(run, step):
                fired.append((run, f"step {number}", due))
            self._read_step(run, step)
        return changed.values(), fired

    def _new_run(self, run_id):
        return self.runs.setdefault(run_id, RunFacts(run_id, self.asked[run_id]))

    def _read_step(self, run, step):
        new, run.steps[step.number] = step.number not in run.steps, step
        if type(step) is BlockRecord and step.fail_fast and step.failed:
            run.failing_blocks[step.number] = step
        if not isinstance(step, Undoable):
            return
        if new and step.of:
            run.places[step.number] = step.of
            if type(step) is ActionRecord and step.tries.key:
                self._keep_key(run.attempt(step.retries.previous), run.attempt(step.number), step.tries.key)
        if new and type(step) is IntentRecord:
            ref = _json(step.undo.args)["ref"].removeprefix("undo ")
            attempt = self._by_ref[ref] = run.attempt(step.number)
            attempt.node = self._nodes[int(ref.rpartition(" ")[2])]
        if (attempt := run.attempts.get(step.number)) is not None and attempt.resolution != step.resolution:
            attempt.resolution, attempt.excused = step.resolution, step.resolution is not None
            if step.resolution is not None and not step.resolution.applied:
                attempt.effect.present = False  # the person has undone whatever they found

    def _keep_key(self, failed, retry, key):
        retry.node, retry.effect = failed.node, self.service.effect(key)
        retry.excused = failed.excused
        if failed.step is None or failed.step.result is None:
            failed.pass_executions_to(retry)

    def _task(self, task):
        attempt = self._by_task[task.incarnation, task.step] = self.runs[task.run_id].attempt(task.step)
        attempt.node = self._nodes[_json(task.args)["node"]]
        conduct.check_task(attempt, task)
        attempt.holder.effect = self.service.effect(task.key)
        attempt.holder.silent.add(task.delivery)
        if self._by_key.setdefault(task.key, attempt).place != attempt.place:
            attempt.broke("keys", "shares its idempotency key with another step")

    def _undo_task(self, task):
        run = self.runs[task.run_id]
        attempt = self._by_task[task.incarnation, task.step] = run.attempt(run.steps[task.step].of)
        if self.service.effect(task.step_key) is not attempt.effect:
            attempt.broke("keys", "has an undo that names another step's key")
        conduct.check_undo_task(attempt, task)

    def _entity_event(self, event):
        if event.type == "intent.rejected":
            return
        self.entity_events[event.key].append(event)
        if ref := event.payload.get("ref"):
            self.refs[ref] += 1
            verb, _, step = ref.partition(" ")
            if (attempt := self._by_ref.get(step)) is not None:
                if verb == "do":
                    attempt.effect.apply()
                else:
                    attempt.effect.undo("real")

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
                conduct.check_undo_waited(attempt)
            attempt.undo, attempt.was_undone = verb, attempt.was_undone or verb == "completed"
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
            if (link := run.head.parent) is not None and verb == "completed":
                self.runs[link.run_id].attempt(link.step).effect.apply()
            return True
        return False

    def _started(self, run, event):
        if run.start is not None:
            run.broke("events", "started twice")
        run.start = event
        if (link := run.head.parent) is not None:
            attempt = self.runs[link.run_id].attempt(link.step)
            run.parent = attempt.run
            attempt.child, attempt.node = run, self._nodes[int(event.payload["tags"]["node"])]

    def _step_event(self, attempt, verb, event):
        if verb == "started":
            attempt.effect = self.service.effect(f"{attempt.run.head.incarnation}-{attempt.number}")
        elif verb == "closed":
            attempt.closed = True
        elif attempt.succeeded or (attempt.failed and verb == "failed"):
            attempt.broke("events", "has a second outcome")
        elif verb == "failed":
            attempt.failed = True
            conduct.check_failure(attempt, event.payload["error"])
            if event.payload["error"]["type"] == "DeliveriesExhausted" and self.isolates:
                conduct.check_no_bystander(attempt)
        else:
            attempt.succeeded, attempt.succeeded_after_end = True, attempt.run.end is not None
            if attempt.node and attempt.in_time and not (attempt.effect.present or attempt.resolved):
                attempt.broke("lost effect", "succeeded, but isn't applied at the service")
