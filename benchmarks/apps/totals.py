"""The ledger, with one more row that every deposit adds to."""

import os
from pathlib import Path

from sagastream import App

app = App(os.environ["BENCH_APP"], entities=Path(__file__).with_name("entities"))
