"""examples/checkout as it stands, with its pydantic models, tags and timeouts, under another name."""

import os

from examples.checkout.app import app

app.catalog.name = os.environ["BENCH_APP"]
