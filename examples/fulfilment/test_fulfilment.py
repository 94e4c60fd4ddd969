import runpy
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import pytest

from sagastream import RunFailed
from sagastream.testing import Sandbox

shop = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("app.py"))))


@pytest.fixture
def box():
    with Sandbox(shop.app) as box:
        yield box


def place(box, total="80"):
    shipments = [shop.Shipment(warehouse=name, skus=["mug"]) for name in ("north", "south")]
    return box.start(
        shop.fulfil, shop.Order(id="o1", customer="c7", total=Decimal(total), shipments=shipments), id="o1"
    )


def test_each_shipment_is_a_child(box):
    run = place(box)
    for child in run.info().children:
        box.run(child).signal("packed")
    assert [parcel.tracking for parcel in run.result()] == ["TRK-tote-north", "TRK-tote-south"]


def test_a_large_order_is_charged_only_once_approved(box):
    run = place(box, "2500")
    assert (run.info().awaiting, box.calls(shop.charge)) == (["approval"], [])
    run.signal("approval", {"ok": True, "by": "finance"})
    assert box.calls(shop.charge)[0].args == {"customer": "c7", "amount": Decimal(2500)}


def test_an_approval_that_never_comes_fails_the_order(box):
    run = place(box, "2500")
    box.advance("1d")
    with pytest.raises(RunFailed, match="nobody answered"):
        run.result()


def test_a_declined_card_is_charged_again_on_a_signal(box):
    def decline(customer, amount):
        raise shop.CardDeclined("expired")

    box.mock(shop.charge, decline)
    run = place(box)
    assert run.info().awaiting == ["card-updated"]
    box.mock(shop.charge, lambda customer, amount: shop.Payment(id="p2", amount=amount))
    run.signal("card-updated")
    assert run.info().children == ["o1-1", "o1-2"]


def test_a_shipment_that_is_never_packed_undoes_the_whole_order(box):
    run = place(box)
    box.run("o1-1").signal("packed")
    box.advance("2d")
    assert (run.info().status, run.info().unresolved) == ("failed", [])
    assert [call.action for call in box.calls()][-3:] == ["put_back", "recall", "refund"]
