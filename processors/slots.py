"""The direct tasks that a pod has in hand, from the turn that schedules them to the one that commits their outcome."""

from collections.abc import Collection

from sagastream.processors.quarantine import Quarantine
from sagastream.processors.workers.runner import Runner
from sagastream.schemas.messages import Outcome, Task

Delivery = tuple[str, int, int]  # incarnation, step, delivery


def _delivery(message: Task | Outcome) -> Delivery:
    return message.incarnation, message.step, message.delivery


class Slots:
    def __init__(self, runner: Runner | None = None, queues: Collection[str] = ()) -> None:
        self.runner = runner
        self.queues = queues  # those that this pod serves
        self.staged: list[Task] = []  # to run once this turn commits
        self.kept = 0  # how many of them belong to messages that have ended well
        self.wanted = 0  # how many were offered in this turn, taken or not
        self.bytes = 0  # of their arguments, which the turn's commit holds too
        self.outcomes: list[Outcome] = []  # collected, and not yet committed
        self.suspects: Quarantine[Delivery] = Quarantine()
        self._room: dict[str, int] = {}
        self._held: set[Delivery] | None = None

    def take(self, task: Task, queue: str) -> bool:
        if self.runner is None or queue not in self.queues:
            return False
        self.wanted += 1
        room = self._room.get(task.action)
        if room is None:
            room = self._room[task.action] = self.runner.room(task.action)
        if len(self.staged) >= room:
            return False
        self.staged.append(task)
        self.bytes += len(task.args)
        if self._held is not None:
            self._held.add(_delivery(task))
        return True

    def holds(self, delivery: Delivery) -> bool:
        """Whether this pod still has the delivery, as it does when it regains a partition that it lost for a moment."""
        return delivery in self._in_hand()

    def admits_suspect(self, crowd: int) -> bool:
        self._in_hand()
        return self.suspects.admits(crowd)

    def _in_hand(self) -> set[Delivery]:
        """Worked out once a turn, when suspects that have ended also give up their room."""
        if self._held is None:
            running = self.runner.in_hand() if self.runner else ()
            self._held = {*map(_delivery, running), *map(_delivery, self.staged), *map(_delivery, self.outcomes)}
            self.suspects.retain(self._held.__contains__)
        return self._held

    def end_turn(self) -> list[Task]:
        tasks, self.staged, self.kept, self.wanted, self._held = self.staged, [], 0, 0, None
        self.bytes = 0
        self._room.clear()
        return tasks
