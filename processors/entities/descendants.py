"""Counts the intents that descend from one, so that a cycle of `submit`s ends and a large fan-out doesn't.

A follow-up carries a `budget`: how many more may descend from it, or -1 if it is itself one too many. While only one
line of descent can go on, the budget is simply handed down. Where two can, neither knows what the other spends, so
they become a `family`: their own follow-ups pass through one counter before they are `counted` and applied.
"""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from sagastream.processors.entities.model import Action
from sagastream.processors.entities.records import FAMILY, Family
from sagastream.processors.tx import Tx
from sagastream.schemas.entity_messages import FollowUp


def bequeath(tx: Tx, actions: Mapping[str, Action], parent: FollowUp | None, children: Sequence[FollowUp]) -> None:
    if parent is not None and parent.family is not None:
        for child in children:
            child.budget, child.family, child.counted = parent.budget, parent.family, False
        return
    budget = tx.settings.max_descendants if parent is None else parent.budget
    family = tx.new_id() if sum(actions[child.action].submits for child in children) > 1 else None
    for position, child in enumerate(children):
        child.budget = max(budget - len(children), 0) if position < budget else -1
        child.family = family


def count(tx: Tx, family: str, follow_up: FollowUp) -> None:
    key = FAMILY + family
    counter = tx.get(key, Family) or Family(budget=follow_up.budget)
    counter.budget -= 1
    tx.put(key, counter, counter.due or tx.now + tx.settings.intent_id_retention)
    tx.send(replace(follow_up, counted=True, budget=follow_up.budget if counter.budget >= 0 else -1))


def admit(tx: Tx, follow_up: FollowUp) -> None:
    if follow_up.budget < 0:
        raise tx.settings.exceeded("max_descendants", "intents descended from one", tx.settings.max_descendants + 1)
