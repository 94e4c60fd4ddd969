"""Times the ledger's sink until it has caught up, leaving out Python's start. Arguments: URL WAREHOUSE."""

import contextlib
import json
import sys
import time

import sagastream
from benchmarks.apps.ledger import app
from sagastream.processors.downstream.warehouses.sink import Sink


def main(url: str, warehouse: str) -> None:
    with (
        sagastream.connect(app, url) as client,
        contextlib.closing(Sink(client.session.log, app.name, app.catalog.tables, warehouse)) as sink,
    ):
        began = time.perf_counter()
        sink.catch_up()
        print(json.dumps({"seconds": time.perf_counter() - began}))


if __name__ == "__main__":
    main(*sys.argv[1:])
