"""The direct tasks that a pod has in hand, from the turn that schedules them to the one that commits their outcome."""

from collections.abc import Collection

from sagastream.processors.quarantine import Quarantine
from sagastream.processors.workers.runner import Runner
from sagastream.schemas.messages import Custody, Outcome, Task

Delivery = tuple[str, int, int]  # incarnation, step, delivery


def _delivery(task: Task) -> Delivery:
    return task.incarnation, task.step, task.delivery


class Slots:
    def __init__(
        self, runner: Runner | None = None, queues: Collection[str] = (), quarantine: Quarantine | None = None
    ) -> None:
        self.runner = runner
        self.queues = queues  # those that this pod serves
        self.holder = 0  # this pod, as its executions are recorded
        self.staged: list[Task] = []  # to run once this turn commits
        self.kept = 0  # how many of them belong to messages that have ended well
        self.wanted = 0  # how many were offered in this turn, taken or not
        self.outcomes: list[Outcome | Custody] = []  # collected, and not yet committed
        self._quarantine = quarantine or Quarantine()
        self._suspects: set[Delivery] = set()
        self._room: dict[str, int] = {}
        self._open: bool | None = None  # what the quarantine said in this turn

    def admit(self, suspect: Delivery, crowd: int, queue: str, now: int) -> bool:
        """Makes room for a task that may be what kills pods. False if it must wait for that."""
        if queue not in self.queues:
            return True
        if admitted := self._quarantine.admit(self, suspect, crowd, now):
            self._suspects.add(suspect)
        self._open = None
        return admitted

    def take(self, task: Task, queue: str, now: int) -> bool:
        """Says whether this pod will run the task, once the turn has committed."""
        if self.runner is None or queue not in self.queues:
            return False
        self.wanted += 1
        if self._open is None:
            self._open = self._quarantine.is_open(self, now)
        if not self._open and _delivery(task) not in self._suspects:
            return False
        room = self._room.get(task.action)
        if room is None:
            room = self._room[task.action] = self.runner.room(task.action)
        if len(self.staged) >= room:
            return False
        self.staged.append(task)
        return True

    def collect(self) -> None:
        """Takes the runner's outcomes, and gives back the room of what has ended. Call it with nothing staged."""
        assert self.runner is not None
        self.outcomes += self.runner.collect()
        if self._suspects:
            for suspect in self._suspects.difference(map(_delivery, self.runner.in_hand())):
                self._suspects.remove(suspect)
                self._quarantine.release(suspect)
        if not self.runner.busy():
            self._quarantine.idle(self)

    def end_turn(self) -> list[Task]:
        tasks, self.staged, self.kept, self.wanted, self._open = self.staged, [], 0, 0, None
        self._room.clear()
        return tasks
