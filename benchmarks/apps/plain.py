"""Checkout with plain functions as actions, which run in threads."""

from collections.abc import Callable

from benchmarks.apps.steps import checkout_app
from benchmarks.method import perform


def _action(name: str) -> Callable[[int], str]:
    def action(order: int) -> str:
        return perform(name, order, ValueError)

    return action


app = checkout_app(_action)
