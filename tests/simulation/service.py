"""The outside service that actions change. Its state, and not what any run believes, says what is applied."""

# What it does with a key that it has seen before.
DEDUPLICATES = "deduplicates"  # nothing, even if the first request has been undone since
UPSERTS = "upserts"  # applies it again
EXCLUDES = "excludes"  # refuses it while another request with the key is in progress, and otherwise upserts
KINDS = (DEDUPLICATES, UPSERTS, EXCLUDES)


class Effect:
    """What has been done under one step's idempotency key."""

    def __init__(self):
        self.applied = False  # ever
        self.present = False
        self.undone = set()  # "blind" and "real"

    def apply(self):
        self.applied = self.present = True

    def undo(self, manner):
        self.present = False
        self.undone.add(manner)


class Service:
    def __init__(self):
        self.effects = {}  # by a step's key
        self._seen = set()
        self._in_progress = {}  # the request, by its key

    def effect(self, key):
        return self.effects.get(key) or self.effects.setdefault(key, Effect())

    def admits(self, kind, task):
        return kind != EXCLUDES or self._in_progress.setdefault(task.key, task) is task

    def release(self, task):
        if self._in_progress.get(task.key) is task:
            del self._in_progress[task.key]

    def land(self, kind, task):
        """Says whether the request did anything."""
        if kind == DEDUPLICATES and task.key in self._seen:
            return False
        self._seen.add(task.key)
        if task.step_key:
            self.effect(task.step_key).undo("blind" if task.blank else "real")
        else:
            self.effect(task.key).apply()
        return True
