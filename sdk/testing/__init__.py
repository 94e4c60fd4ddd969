"""Testing workflows and entities on the real engine, in memory and with a virtual clock."""

from sagastream.testing.sandbox import Sandbox
from sagastream.testing.stage import Call

__all__ = ["Call", "Sandbox"]
