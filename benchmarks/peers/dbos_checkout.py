"""Checkout on DBOS, which runs in its caller's process. Arguments: DATABASE_URL RUNS SAMPLES."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

from dbos import DBOS

from benchmarks.method import perform
from benchmarks.timing import Result, Timer

THREADS = 4


@DBOS.step()
def step(name: str, order: int) -> str:
    return perform(name, order, ValueError)


@DBOS.workflow()
def checkout(order: int) -> Result:
    undos = []
    try:
        step("charge", order)
        undos.append("refund")
        step("reserve", order)
        undos.append("release")
        return step("ship", order)
    except ValueError:
        for undo in reversed(undos):
            step(undo, order)
        raise


def one(order: int) -> Result:
    try:
        return checkout(order)
    except ValueError:
        return None


def main(url: str, runs: int, samples: int) -> None:
    DBOS(config={"name": "peer", "system_database_url": url, "log_level": "CRITICAL"})
    DBOS.launch()
    timer = Timer()
    with ThreadPoolExecutor(THREADS) as pool:
        rate = timer.rate(lambda orders: list(pool.map(one, orders)), runs)
    print(json.dumps({"rate": rate, "p50": timer.median_millis(one, samples)}))
    DBOS.destroy()


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
