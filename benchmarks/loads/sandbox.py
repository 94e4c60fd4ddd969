"""Times a whole `Sandbox` test, from opening to closing: a rollback, and one more checkout. Argument: COUNT."""

import json
import sys

from benchmarks.apps.checkout import app, checkout
from benchmarks.method import expect
from benchmarks.timing import Timer
from sagastream.testing import Sandbox


def test(order: int) -> object:
    with Sandbox(app) as box:
        expect("the status", box.start(checkout, 9).info().status, "failed")
        expect(
            "the undos",
            [event.payload["action"] for event in box.events("compensation.completed")],
            ["release", "refund"],
        )
        run = box.start(checkout, order)
        return run.result() if run.info().status == "completed" else None


if __name__ == "__main__":
    print(json.dumps({"millis": Timer().median_millis(test, int(sys.argv[1]))}))
