from pathlib import Path

from sagastream import App

app = App("stock", entities=Path(__file__).with_name("stock.yaml"))
