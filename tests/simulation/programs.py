"""Generates workflow trees as data. Durations are seconds, and ids rise in the order of declaration."""

from dataclasses import dataclass, fields, replace

from simulation import service

ACTIONS = ("once", "thrice", "queued", "queued_twice")
UNDOS = ("undo", "undo_once", "undo_queued")
WORKFLOWS = ("flow", "flow_on_kafka", "flow_with_timeout", "flow_that_cancels")
WALLETS = ("ann", "bob", "cy")
SIGNALS = ("go", "again")


@dataclass(slots=True)
class Node:
    id: int
    kind: str
    name: str = ""
    body: tuple = ()  # nodes; a child's and a `continue`'s is one plan
    undo: str = ""
    on_undo_failure: str = ""
    undo_on_failure: bool = False
    tolerated: bool = False
    retry: tuple = ()  # max_retries and wait
    seconds: float = 0  # a step's deadline, a wait's timeout, a sleep's length
    close_policy: str = ""
    child_id: str = ""
    started: bool = False  # a child that gives a handle
    fail_fast: bool = False
    together: bool = False  # a saga's `compensate_in_parallel`
    wallet: str = ""
    amount: int = 0
    padding: int = 0  # bytes in its arguments and result
    trouble: float = 0  # how likely each delivery is to go wrong
    undo_trouble: float = 0
    fatal: bool = False  # it kills the process that runs it
    service: str = ""  # the kind of service behind its action and its undo
    alike: bool = False  # its body is calls that differ only in their arguments, as in a loop over a set
    # What the nodes around it mean for it. Only the checks read these.
    halts: bool = False
    level: int = 0
    block: int = 0

    def lines(self, depth=0):
        options = [(each.name, getattr(self, each.name)) for each in fields(self)[4:]]
        shown = " ".join(name if value is True else f"{name}={value}" for name, value in options if value)
        yield f"{'  ' * depth}#{self.id} {self.kind} {self.name} {shown}".rstrip()
        for node in self.body:
            yield from node.lines(depth + 1)


class Program:
    """Each program leaves some features out and leans on others, which finds more than an even mix does."""

    def __init__(self, random, *, healthy, overlapping, alike):
        """Nothing in a `healthy` program fails by itself.

        `overlapping` has it lean on actions that are tried again, and `alike` on calls that a deploy can reorder.
        """
        self.nodes = [None]
        self._healthy = healthy
        self._random = random
        self._budget = random.choice((3, 5, 8, 14))
        self._lean = {name: random.choice((0, 1, 1, 4)) * usual for name, usual in _USUAL.items()}
        weights = {kind: weight * random.choice((0, 1, 1, 3)) + (kind == "action") for kind, weight in _KINDS.items()}
        weights["loop"] = 10 * alike
        self._actions = ACTIONS
        if overlapping:
            self._lean |= {"trouble": 0.9, "raises": 0.7, "retry": 0.4, "deadline": 0, "tolerated": 0.4}
            self._budget, weights["action"] = random.choice((2, 4)), 15
            self._actions = (*ACTIONS, "thrice", "thrice", "thrice", "queued_twice")
        if healthy:
            self._lean |= dict.fromkeys(("raises", "deadline", "child_id"), 0)
            weights["transfer"] = 0
        self.workflows = [name for name in WORKFLOWS if not (healthy and name == "flow_with_timeout")]
        self._kinds, self._weights = [*weights], [*weights.values()]
        self.roots = [self._plan(0) for _ in range(random.choice((1, 1, 1, 2)))]

    def __str__(self):
        return "\n".join(line for root in self.roots for line in root.lines())

    def _has(self, option):
        return self._random.random() < self._lean[option]

    def _new(self, kind, name=""):
        self.nodes.append(node := Node(len(self.nodes), kind, name))
        return node

    def _seconds(self):
        return self._random.choice((0.01, 0.3, 2, 4, 10, 30))

    def _plan(self, depth):
        plan = self._new("plan")
        plan.body = self._sequence(depth, "stop", 0, self._random.randint(1, 3 if depth else 5))
        if self._has("raises"):
            plan.body += (self._new("raise"),)
        elif self._has("continues") and self._budget > 0:
            plan.body += (again := self._new("continue"),)
            again.body = (self._plan(depth),)
        return plan

    def _sequence(self, depth, policy, level, length):
        return tuple(self._node(depth, policy, level) for _ in range(max(1, min(length, self._budget))))

    def _node(self, depth, policy, level):
        random = self._random
        kind = random.choices(self._kinds, self._weights)[0] if self._budget > 0 else "action"
        if kind in ("action", "child", "intent"):
            node = self._step(kind, depth, policy, level)
            node.started = node.kind == "child" and random.random() < 0.5
            return node
        node = self._new(kind)
        if kind == "parallel":
            node.fail_fast = random.random() < 0.7
            kinds = random.choices(("action", "child", "intent"), (5, 4, not self._healthy), k=random.randint(2, 3))
            node.body = tuple(self._step(each, depth, policy, level or node.id, node.id) for each in kinds)
        elif kind == "loop":
            self._fill_loop(node, depth, policy, level)
        elif kind == "saga":
            node.on_undo_failure, node.together = random.choice(("stop", "continue")), random.random() < 0.5
            node.body = self._sequence(depth, node.on_undo_failure, (level or node.id) * node.together, 3)
        elif kind == "try":
            node.body = self._sequence(depth, policy, level, random.randint(1, 2))
        elif kind == "transfer":
            node.body = out, into = tuple(self._step("intent", depth, policy, level) for _ in range(2))
            out.name, into.name, into.amount = "WITHDRAW", "DEPOSIT", out.amount
            out.undo, into.undo = into.name, out.name
        elif kind == "values":
            node.amount = random.randint(1, 9)
        elif kind != "join":
            times_out = random.random() < 0.7 and not (self._healthy and kind == "signal")
            node.seconds = self._seconds() if kind == "sleep" or times_out else 0
        return node

    def _fill_loop(self, node, depth, policy, level):
        random, block = self._random, 0
        if random.random() < 0.3:
            node.kind, node.fail_fast, level, block = "parallel", True, level or node.id, node.id
        first = self._step(random.choice(("action", "action", "child")), depth, policy, level, block)
        first.child_id, first.retry = "", ()
        second = replace(first, id=self._new(first.kind).id)
        self.nodes[second.id] = second
        second.body = tuple(self._plan(depth + 1) for _ in first.body)
        node.alike, node.body = True, (first, second)

    def _step(self, kind, depth, policy, level, block=0):
        random = self._random
        self._budget -= 1
        node = self._new("action" if kind == "child" and (depth > 2 or self._budget < 0) else kind)
        node.level, node.block, node.tolerated = level, block, self._has("tolerated")
        node.on_undo_failure = random.choice(("", "", "", "stop", "continue"))
        node.halts = (node.on_undo_failure or policy) == "stop"
        node.seconds = self._seconds() if self._has("deadline") else 0
        if kind == "intent":
            node.seconds = 0.005 if self._has("deadline") else node.seconds  # few intents miss a longer one
            node.name, node.undo = random.sample(("WITHDRAW", "DEPOSIT"), 2)
            node.wallet, node.amount = random.choice(WALLETS), random.choice((1, 30, 90))
            return node
        if random.random() < (0.85 if node.kind == "action" else 0.7):
            node.undo, node.undo_trouble = random.choice(UNDOS), 0.7 * self._has("undo_trouble")
        node.service, node.padding = random.choice(service.KINDS), random.choice((2_100, 4_200)) * self._has("padding")
        if self._has("retry"):
            node.retry = (random.randint(1, 2), random.choice((None, 2, 30)))
        if node.kind == "action":
            node.name, node.trouble = random.choice(self._actions), 0.7 * self._has("trouble")
            node.fatal = self._has("fatal_beside_others" if block else "fatal")
            node.undo_on_failure = bool(node.undo) and self._has("undo_on_failure")
            return node
        node.name = random.choice(self.workflows)
        node.close_policy = random.choice(("", "abandon", "cancel", "fail"))
        node.child_id = random.choice(("taken", f"named{node.id}")) if self._has("child_id") else ""
        node.body = (self._plan(depth + 1),)
        return node


_KINDS = {
    "action": 4,
    "child": 4,
    "parallel": 3,
    "try": 2,
    "saga": 1,
    "transfer": 1.5,
    "signal": 0.5,
    "sleep": 0.5,
    "first": 0.5,
    "join": 1,
    "values": 0.5,
}
_USUAL = {
    "raises": 0.15,
    "continues": 0.12,
    "tolerated": 0.2,
    "deadline": 0.15,
    "trouble": 0.25,
    "undo_trouble": 0.2,
    "undo_on_failure": 0.25,
    "retry": 0.15,
    "fatal": 0.005,
    "fatal_beside_others": 0.04,
    "padding": 0.1,
    "child_id": 0.15,
}
