"""The ledger: a preflight check, an `add`, an event, a saga step and a projection row for each intent."""

import os
from pathlib import Path

from sagastream import App

app = App(os.environ["BENCH_APP"], entities=Path(__file__).with_name("entities") / "ledger.yaml")
