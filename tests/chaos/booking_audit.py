"""What must be true of the outside service once the faults are over, by its own ledger."""

from collections import Counter, defaultdict

from chaos.bookings import WAIT_SECONDS

# A dead pod's request may still be in progress when it is sent again, and a paused pod's actions may time out.
_CAUSED_BY_FAULTS = ("DeliveriesExhausted", "Busy", "TimeoutError")


class Audit:
    """`problems` has what is wrong, by rule, and `counts` how many cases each rule was tried on.

    `unresolved` is what each run that didn't complete lists in the end. `rough` has the spans of time with any fault
    besides scale-out, drains and deploys, and a run that lived outside them all is calm.
    """

    def __init__(self, bookings, ledger, events, unresolved, rough):
        self.problems, self.counts = defaultdict(list), Counter(ledger["counts"])
        self._booked, self._requests = defaultdict(Counter), defaultdict(list)
        for run_id, item in ledger["bookings"]:
            self._booked[run_id][item] += 1
        for run_id, item, verb, _, count in ledger["requests"]:
            self._requests[run_id].append((verb, item, count))

        for run_id, saga in bookings.sagas.items():
            ending = events.endings[run_id]
            sent, ended = bookings.sent_at[run_id], ending.ts / 1000
            calm = not any(sent < end and begin < ended for begin, end in rough)
            self.counts["sagas"] += 1
            if ending.type == "run.completed":
                self._completed(run_id, saga)
            else:
                self._rolled_back(run_id, saga, ending, unresolved[run_id], calm)
            if calm and saga.smooth:
                self._calm(run_id, saga)
            if saga.message and not saga.legs:
                due = events.started_at[run_id] + WAIT_SECONDS
                self._raced(run_id, saga, due - bookings.acknowledged_at(run_id))

    def _completed(self, run_id, saga):
        self.counts["completed"] += 1
        booked = self._booked[run_id]
        paid = saga.message == "paid" and not booked
        if booked != Counter(saga.items) and not paid:
            self._wrong("a completed run's effects aren't there once each", run_id, f"has {dict(booked)}", saga)

    def _rolled_back(self, run_id, saga, ending, unresolved, calm):
        self.counts.update({"rolled back": 1, "listed": len(unresolved)})
        if saga.healthy and (calm or ending.payload["error"]["type"] not in _CAUSED_BY_FAULTS):
            self._wrong("a healthy run failed", run_id, f"ended with {ending.payload['error']}", saga)
        asked = {item for verb, item, _ in self._requests[run_id] if verb == "book"}
        undone_by_plan = not any(leg["undo_mishap"] == "declined" for leg in saga.legs)
        for leg in saga.legs:
            name, listed = leg["item"]["name"], leg["action"] in unresolved
            self.counts["undoable"] += name in asked
            self.counts["left"] += bool(self._booked[run_id][name])
            if self._booked[run_id][name] and not listed:
                self._wrong("an effect outlived its rollback, unlisted", run_id, f"lists {unresolved}", leg)
            # Listing everything would keep the promise too, and help nobody.
            if listed and calm and undone_by_plan and (leg["blind"] or leg["item"]["mishap"] in (None, "declined")):
                self._wrong("a step is listed for no reason", run_id, f"lists {unresolved}", leg)

    def _calm(self, run_id, saga):
        self.counts.update({"calm": 1, "calm and healthy": saga.healthy, "calm keys": len(self._requests[run_id])})
        if repeated := [request for request in self._requests[run_id] if request[2] > 1]:
            self._wrong("a key was executed twice, though no pod died", run_id, f"sent {repeated}", saga)

    def _raced(self, run_id, saga, seconds_early):
        if seconds_early > 0:
            self.counts["in time"] += 1
            if self._requests[run_id]:
                what = f"was charged, though its message was {seconds_early:.1f} s early"
                self._wrong("a deadline overtook a message", run_id, what, saga)

    def _wrong(self, rule, run_id, what, plan):
        self.problems[rule].append(f"{run_id} {what}: {plan}")

    def summary(self):
        return _SUMMARY.format_map(self.counts)


_SUMMARY = """\
{sagas:,} sagas made {requests:,} requests of the outside service. It declined {declined:,}, lost the answers to \
{lost:,}, was slow with {slow:,},
landed {late:,} late, and refused {busy:,} whose key was in progress.
{completed:,} completed, and {rolled back:,} rolled back. Those had sent {undoable:,} bookings: {left:,} are still \
there, and {listed:,} steps are listed.
{calm:,} with no mishap met only scale-out, drains and deploys: {calm and healthy:,} were healthy, and they used \
{calm keys:,} keys.
{in time:,} signals and cancels, placed by CRC32, were acknowledged before their deadline.
"""
