"""The virtual clock of one schedule, with what is to happen on it and a trace of what has."""

import heapq
from collections import Counter
from random import Random

EPOCH = 1_800_000_000_000


class Violation(AssertionError):
    """The engine broke one of its rules. The text before the first colon names the rule."""


class Agenda:
    def __init__(self, seed):
        self.random = Random(seed)
        self.now = 0  # true time in ms, which never falls
        self.offset = EPOCH  # what the machines' clocks add to it
        self.calm = False  # no more faults, and every action succeeds
        self.gentle = self.chance(0.1)  # no faults at all: only slow actions, scale-out and drains
        self.overlapping = self.fault(0.2)  # executions often outlive their timeouts, and their runs roll back
        self.trace = []
        self.situations = Counter()
        self._pending = []
        self._order = 0

    def clock(self):
        return self.now + self.offset

    def chance(self, probability):
        return self.random.random() < probability

    def fault(self, probability):
        return not (self.calm or self.gentle) and self.random.random() < probability

    def up_to(self, longest):
        """A whole number that is as likely to be tiny as large, so that races on every scale come up."""
        return int(longest ** self.random.random())

    def after(self, delay, function, *args):
        self._order += 1
        heapq.heappush(self._pending, (self.now + delay, self._order, function, args))

    def run(self, span):
        """Until nothing more is to happen within `span` ms of the last thing that did."""
        pending = self._pending
        while pending and pending[0][0] <= self.now + span:
            self.now, order, function, args = heapq.heappop(pending)
            if order > 50_000:
                raise Violation("livelock: the schedule never comes to rest")
            function(*args)

    def say(self, *words):
        self.trace.append((self.now, words))

    def count(self, situation):
        self.situations[situation] += 1

    def fault_happened(self, situation, *words):
        self.count(situation)
        self.say("!", situation, *words)
