"""A few actions whose effects a test can read, make fail, and hold in flight."""

from sagastream import RESULT, PermanentError, current


class World:
    def __init__(self, app, host):
        self.log = []  # "+a" when a is applied, and "-a" when it is undone
        self.broken = set()  # "a" fails to apply, and "-a" fails to be undone
        self.unanswered = set()  # these are applied, and then their action raises
        self.keys = []
        self.app, self.host = app, host

        async def apply(name: str) -> str:
            self.keys.append((name, current().idempotency_key))
            if name in self.broken:
                raise PermanentError(f"{name} is broken")
            self.log.append(f"+{name}")
            if name in self.unanswered:
                raise TimeoutError(f"no answer about {name}")
            return name

        async def revert(name: str) -> None:
            if f"-{name}" in self.broken:
                raise PermanentError(f"{name} can't be undone")
            self.log.append(f"-{name}")

        self.do = self.action("do", apply)
        self.slow = self.action("slow", apply)
        self.brief = self.action("brief", apply, timeout="300ms")
        self.undo = self.action("undo", revert)
        self.slow_undo = self.action("slow_undo", revert)

    def action(self, name, body, **options):
        async def function(name: str | None) -> str | None:
            return await body(name)

        function.__name__ = name
        return self.app.action(**options)(self.host.holdable(function))

    def step(self, ctx, name, action=None):
        """Applies `name`, with its undo."""
        return ctx.action(action or self.do, name).compensate_with(self.undo, RESULT)

    def reaches(self, *log):
        """Waits until exactly this has happened."""
        self.host.until(lambda: len(self.log) >= len(log))
        assert self.log == list(log)
