import json
import runpy
from decimal import Decimal
from pathlib import Path

import pytest

from sagastream import RunFailed
from sagastream.testing import Sandbox

HERE = Path(__file__).parent
wallets = runpy.run_path(str(HERE / "app.py"))


def produce(box):
    for line in (HERE / "intents.jsonl").read_text().splitlines():
        message = json.loads(line)
        box.intent(message["action"], message["input"], id=message["id"])


@pytest.fixture
def box():
    with Sandbox(wallets["app"]) as box:
        produce(box)
        yield box


def balances(box):
    return [box.entity("wallet", wallet)["balance"] for wallet in ("w1", "w2")]


def test_a_transfer_moves_the_exact_amount(box):
    box.start("transfer", "w1", "w2", Decimal("0.10")).result()

    assert balances(box) == [Decimal("100.00"), Decimal("0.30")]
    assert [row["balance"] for row in box.rows("balances")] == balances(box)


@pytest.mark.parametrize(
    ("target", "amount", "code"), [("nobody", "10", "NO_SUCH_WALLET"), ("w2", "500", "INSUFFICIENT_FUNDS")]
)
def test_a_rejected_transfer_leaves_the_money_where_it_was(box, target, amount, code):
    with pytest.raises(RunFailed) as failed:
        box.start("transfer", "w1", target, Decimal(amount)).result()

    assert failed.value.error.code == code
    assert balances(box) == [Decimal("100.10"), Decimal("0.20")]


def test_producing_the_file_again_changes_nothing(box):
    produce(box)

    assert balances(box) == [Decimal("100.10"), Decimal("0.20")]
