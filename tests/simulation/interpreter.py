"""The app of every schedule. Its workflows interpret a generated program, and the model world plays its actions."""

from pathlib import Path
from typing import Any

from sagastream import RESULT, App, Context
from sagastream.schemas.errors import ActionFailed, ChildCancelled, ChildExpired, ChildFailed, SignalTimeout

nodes = []  # of the program that is being run

_CAUGHT = (ActionFailed, ChildFailed, ChildExpired, ChildCancelled, SignalTimeout)


class Planned(Exception):
    pass


class _Code:
    """One release of the app. It may lack definitions, make `alike` calls in reverse, or pass other arguments."""

    def __init__(self, *, lacks=(), reverses=False, suffix=""):
        self.reverses = reverses
        self.suffix = suffix
        self._app = app = App("simulated", entities=Path(__file__).with_name("wallets.yaml"))
        self._homes = dict.fromkeys(lacks, App("another"))
        self.functions = {name: app.intent(name) for name in ("DEPOSIT", "WITHDRAW")}
        self._action("once", timeout="5s")
        self._action("thrice", tries=3, timeout="2s")
        self._action("queued", timeout="5s", connection="kafka")
        self._action("queued_twice", tries=2, timeout="2s", connection="kafka", queue="slow")
        self._action("undo", timeout="2s")
        self._action("undo_once", tries=1, timeout="5s")
        self._action("undo_queued", tries=2, timeout="2s", connection="kafka", queue="slow")
        self._workflow("flow")
        self._workflow("flow_on_kafka", connection="kafka")
        self._workflow("flow_with_timeout", timeout="12s")
        self._workflow("flow_that_cancels", close_policy="cancel")
        self.catalog = app.catalog

    def _action(self, name, **options):
        async def action(node: int, padding: str = "", result: Any = None) -> str:
            raise NotImplementedError("the model world plays each task")

        self.functions[name] = self._homes.get(name, self._app).action(name=name, **options)(action)

    def _workflow(self, name, **options):
        async def workflow(ctx: Context, plan: int, padding: str = "", heard: tuple[str, ...] = ()) -> list[str]:
            interpreter = _Interpreter(self, ctx, list(heard))
            await interpreter.run(nodes[plan])
            return [ctx.run_id, *interpreter.heard]

        self.functions[name] = self._homes.get(name, self._app).workflow(name=name, **options)(workflow)


NEW_CODE = _Code().catalog
# What a deploy replaces: each kind's catalogs, and why they may block a run.
OLD_CODE = {
    "lacked definitions": (
        (
            _Code(lacks=("queued", "undo", "flow_that_cancels")).catalog,
            _Code(lacks=("once", "undo_queued", "flow_on_kafka")).catalog,
        ),
        ["NotDeployed"],
    ),
    "made calls in another order": ((_Code(reverses=True).catalog,), ["NonDeterminism"]),
    "passed other arguments": ((_Code(suffix="!").catalog,), []),
}


class _Interpreter:
    """What it asserts fails the run with an error that no program plans, which the checks then report."""

    def __init__(self, code, ctx, heard):
        self.code = code
        self.ctx = ctx
        self.heard = heard
        self.handles = []

    async def run(self, parent):
        for node in parent.body:
            await getattr(self, f"_{node.kind}")(node)

    def _declare(self, node):
        ctx, functions = self.ctx, self.code.functions
        function, padding = functions[node.name], "." * node.padding + self.code.suffix
        if node.kind == "intent":
            money, ref = {"wallet": node.wallet, "amount": node.amount}, f"{ctx.run_id} {node.id}"
            step = ctx.action(function, **money, ref=f"do {ref}")
            step.compensate_with(functions[node.undo], **money, ref=f"undo {ref}")
        else:
            if node.kind == "action":
                step = ctx.action(function, node.id, padding)
            else:
                step = ctx.child(function, node.body[0].id, padding).with_tags({"node": node.id})
            if node.undo:
                step.compensate_with(functions[node.undo], node.id, result=RESULT)
        if node.on_undo_failure:
            step.on_compensation_failure(node.on_undo_failure)
        if node.undo_on_failure:
            step.compensate_on_failure()
        if node.tolerated:
            step.continue_on_failure()
        if node.seconds:
            step.expires_in(node.seconds)
        if node.retry:
            step.retry_on_signal("again", *node.retry)
        if node.close_policy:
            step.close_policy(node.close_policy)
        if node.child_id:
            step.with_id(node.child_id)
        return step

    @staticmethod
    def _check(node, result):
        assert result is not None or node.tolerated
        assert result is None or node.kind != "action" or result.startswith(f"{node.id} ")

    async def _action(self, node):
        self._check(node, await self._declare(node))

    _intent = _action

    async def _child(self, node):
        if node.started:
            self.handles.append(await self._declare(node).start())
        else:
            await self._action(node)

    async def _join(self, node):
        if self.handles:
            await self.handles.pop(0)

    def _members(self, node):
        return node.body[::-1] if node.alike and self.code.reverses else node.body

    async def _loop(self, node):
        """Until the second call, other code can't be told from other arguments, so the results are checked last."""
        results = [await self._declare(member) for member in self._members(node)]
        for member, result in zip(self._members(node), results, strict=True):
            self._check(member, result)

    async def _parallel(self, node):
        members = self._members(node)
        try:
            results = await self.ctx.parallel(*map(self._declare, members), fail_fast=node.fail_fast)
        except _CAUGHT:
            self.ctx.tag(f"block {node.id}", "raised")
            raise
        self.ctx.tag(f"block {node.id}", "returned")
        for member, result in zip(members, results, strict=True):
            self._check(member, result)

    async def _saga(self, node):
        with self.ctx.saga(node.on_undo_failure, node.together):
            await self.run(node)

    async def _transfer(self, node):
        await self.run(node)

    async def _try(self, node):
        try:
            await self.run(node)
        except _CAUGHT:
            self.ctx.uuid()

    async def _signal(self, node):
        self.heard.append(await self.ctx.signal("go", str, timeout=node.seconds or None))

    async def _sleep(self, node):
        await self.ctx.sleep(node.seconds)

    async def _first(self, node):
        sleeps = [self.ctx.sleep(node.seconds)] if node.seconds else []
        index, value = await self.ctx.first(self.ctx.signal("go", str), *sleeps, *self.handles[:2])
        if index == 0:
            self.heard.append(value)

    async def _values(self, node):
        moments = [self.ctx.now() for _ in range(node.amount)]
        assert moments == sorted(moments)

    async def _raise(self, node):
        raise Planned

    async def _continue(self, node):
        self.ctx.continue_as_new(node.body[0].id, heard=tuple(self.heard))
