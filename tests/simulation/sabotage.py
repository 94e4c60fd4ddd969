"""Bugs to plant, at least one for each rule, with the checks that are to catch them.

Each names what to replace, and a function that makes the broken form from the sound one.
"""

import msgspec
from simulation.cluster import FaultyLease

from sagastream.processors import quarantine
from sagastream.processors.partition import Partition
from sagastream.processors.runs import (
    actions,
    carrying,
    children,
    claims,
    clock,
    executions,
    listing,
    progress,
    resolving,
    retries,
    rollback,
    undos,
)
from sagastream.processors.runs.digests import Differences
from sagastream.processors.runs.executions import Tries
from sagastream.processors.runs.listing import Reason
from sagastream.processors.runs.run import Run
from sagastream.processors.runs.steps import COMPLETED, UNTRIED


def _always(answer):
    return lambda sound: lambda *args, **kwargs: answer


_nothing = _always(None)


def _close_without_waiting(close):
    return lambda run, step, *, wait, plain_cancel=False: close(run, step, wait=False, plain_cancel=plain_cancel)


def _trust_the_close(receive):
    """The parent takes a child that it has closed to have undone itself, even if that had completed first."""

    def broken(run, step, report):
        if step.stopping and report.status == COMPLETED:
            step.undo = None
        receive(run, step, report)

    return broken


def _earliest_first(stack):
    def broken(run):
        run.head.cursor = run.head.count - 1
        return reversed(list(stack(run)))

    return broken


def _never_for(*reasons):
    return lambda reason: lambda step: None if reason(step) in reasons else reason(step)


def _leading_to(event, state):
    return lambda table: {before: row | {event: state} for before, row in table.items()}


def _speaking_for_all(status):
    def breaker(move):
        def broken(tries, execution, event):
            state = move(tries, execution, event)
            if (event == status and tries.outcome != executions.SUCCEEDED) or event == status == "completed":
                tries.executions, tries.outcome = [], state
            return state

        return broken

    return breaker


def _only_before_the_undo(step_acted):
    return lambda run, step, news: (step.undo is None or step.undo.state == UNTRIED) and step_acted(run, step, news)


def _without_members(recover):
    def broken(run, step):
        run.tx.members = {run.tx.slots.holder}
        recover(run, step)

    return broken


def _as_if_the_others_had_died(answer):
    return lambda run, step, claim: answer(run, step, msgspec.structs.replace(claim, members=[claim.worker]))


def _clear_without_undoing(settle):
    def broken(run, step):
        step.undo.state, step.alarm = COMPLETED, 0
        listing.relist(run, step)

    return broken


def _under_the_same_key(settle):
    def broken(run, step):
        step.undo.rounds -= 1
        settle(run, step)

    return broken


def _ignore_parents(resolve):
    return lambda run, request: request.from_parent or resolve(run, request)


def _by_the_count(convicts):
    return lambda deaths, max_deliveries, *, alone: deaths >= min(max_deliveries, 2)


def _own_partition_only(unapplied):
    return lambda lease, partition: (each for each in unapplied(lease, partition) if each[1][1] == partition)


def _alarms_behind_deadlines(fire):
    def broken(partition, until, *, alarms):
        if not (alarms and partition._next[0] <= partition.tx.now):
            fire(partition, until, alarms=alarms)

    return broken


_SILENT = "promise|unknown outcome"

# These show only where executions overlap, so they are tried on schedules that lean on that.
RULES_OF_OVERLAPS = {
    "a success erases the other executions": (Tries, "move", _speaking_for_all("completed"), f"{_SILENT}|undo too"),
    "an execution that outlives the undo isn't listed": (listing, "reason", _never_for(Reason.STRAGGLER), _SILENT),
    "a loss after the undo doesn't repeat it": (progress, "LOST", lambda sound: None, _SILENT),
    "a retry always gets a new key": (retries, "_may_be_applied", _always(False), "two keys"),
    "a retry keeps a key that has been undone": (retries, "_may_be_applied", _always(True), "lost effect|promise"),
    "a blind undo runs only once": (undos, "settle", _clear_without_undoing, "promise"),
    "a blind undo runs again under its old key": (undos, "settle", _under_the_same_key, "promise"),
}
BROKEN_RULES = RULES_OF_OVERLAPS | {
    "a late success is left applied": (undos, "step_acted", _nothing, _SILENT),
    "a child that outran its close is left applied": (children, "receive", _trust_the_close, "promise|undo order"),
    "a closed child isn't waited for": (children, "close", _close_without_waiting, "child close|undo order|promise"),
    "undos run earliest first": (rollback, "_stack", _earliest_first, "undo order"),
    "a halted rollback lists nothing": (listing, "reason", _never_for(Reason.UNDO_OWED), "promise"),
    "a refusal stays unknown": (executions, "TRANSITIONS", _leading_to("refused", executions.UNKNOWN), "padded"),
    "a dead pod's tasks are forgotten": (actions, "recover", _nothing, "stuck"),
    "continue_as_new drops unsettled steps": (
        carrying,
        "_is_unsettled",
        _nothing,
        "promise|lost outcome|unknown|unresolved|crash",
    ),
    "pruning leaves steps behind": (Run, "drop_step", _nothing, "pruning"),
    "a refusal speaks for the other executions": (Tries, "move", _speaking_for_all("refused"), _SILENT),
    "an exception means no effect": (executions, "TRANSITIONS", _leading_to("failed", executions.REFUSED), _SILENT),
    "an undo waits for no execution": (Tries, "awaited_until", lambda sound: 0, "undo too soon"),
    "a report after the undo doesn't repeat it": (undos, "step_acted", _only_before_the_undo, _SILENT),
    "a live pod's tasks are delivered again": (actions, "recover", _without_members, "delivered again|forward work"),
    "a live worker's tasks are delivered again": (claims, "answer", _as_if_the_others_had_died, "delivered again"),
    "what pods and workers say of their tasks is ignored": (actions, "note_custody", _nothing, "delivered again|stuck"),
    "an awaited child isn't listed while it runs": (listing, "reason", _never_for(Reason.CHILD_RUNNING), "abandoned"),
    "an awaited child isn't listed once it completes": (
        listing,
        "reason",
        _never_for(Reason.CHILD_COMPLETED),
        "abandoned",
    ),
    "a step can be resolved while it is undone": (resolving, "_is_being_undone", _always(False), "resolve"),
    "a parent's resolve leaves its child's steps": (resolving, "resolve", _ignore_parents, "unresolved child"),
    "any death may convict": (quarantine, "convicts", _by_the_count, "bystander"),
    "reordered calls are replayed": (Differences, "add", _nothing, "unplanned error|two keys"),
    "a blocked run's clock goes on": (clock, "is_stopped", _always(False), "stopped clock"),
    "deadlines wait only for their own partition": (FaultyLease, "_unapplied", _own_partition_only, "overtaken"),
    "backoffs wait behind deadlines": (Partition, "_fire", _alarms_behind_deadlines, "alarm"),
}
