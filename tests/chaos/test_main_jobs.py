"""What the product is for, end to end: JSON in, a pod killed on the way, and exact tables out."""

import random
from collections import Counter
from pathlib import Path

import duckdb
import psycopg
from support.pods import sharing

CHECKOUT = Path(__file__).parents[2] / "examples" / "checkout" / "app.py"
STOCK = Path(__file__).with_name("apps") / "stock.py"


def order(number):
    lines = [{"sku": "mug-blue", "quantity": 1 + number % 3, "price": "8.50"}]
    return {"id": number, "customer": "c7", "card": "visa", "country": "FR" if number % 10 else "AQ", "lines": lines}


def test_every_checkout_ends_once_though_a_pod_is_killed_and_its_disk_wiped(deploy, tmp_path):
    shop = deploy(CHECKOUT)
    doomed, _ = sharing(shop.start(), shop.start())
    orders = {f"order-{number}": order(number) for number in range(20_000)}
    sender = shop.producer()

    for run_id, each in orders.items():
        sender.start("checkout", run_id, order=each)
        if each["id"] == 15_000:  # the rest is held back, so that the kill is part-way on any machine
            shop.events.until(lambda: len(shop.events.endings) >= 2_000)
            doomed.kill()
            doomed.wipe()
            shop.start(state=doomed.state)
    sender.flush()
    shop.events.ended(orders)
    shop.check()

    began = [("run.started", None), ("action.completed", "charge"), ("action.completed", "reserve")]
    undone = [(f"compensation.{what}", undo) for undo in ("release", "refund") for what in ("started", "completed")]
    stories = {
        "completed": [*began, ("action.completed", "ship"), ("run.completed", None)],
        "failed": [*began, ("action.failed", "ship"), *undone, ("run.failed", None)],
    }
    statuses = {run_id: "completed" if each["id"] % 10 else "failed" for run_id, each in orders.items()}
    assert shop.history.keys() == orders.keys()
    for run_id, events in shop.history.items():
        assert [(event.type, event.payload.get("action")) for event in events] == stories[statuses[run_id]]
    shop.command("sink", "duckdb:///shop.duckdb", "--once")
    with duckdb.connect(tmp_path / "shop.duckdb") as warehouse:
        rows = warehouse.sql("SELECT run_id, status, unresolved FROM runs ORDER BY run_id").fetchall()
    assert [row[:2] for row in rows] == sorted(statuses.items())
    # A `ship` that died with the pod, and failed when it ran again, has an unknown outcome.
    assert {row[1:] for row in rows} <= {("completed", "[]"), ("failed", "[]"), ("failed", '["ship"]')}


def test_intents_end_as_exact_rows_in_both_warehouses_though_a_pod_is_killed(deploy, postgres, tmp_path):
    database = postgres.database()
    stock = deploy(STOCK, warehouse=database)  # the pods fill this one, so a sink dies too
    doomed = stock.start().ready()
    sharing(doomed, stock.start())
    chance, sender, total = random.Random(5), stock.producer(), 20_000
    items, held, moves = {}, Counter(), Counter()

    for number in range(total):
        item = chance.randrange(1_000)
        sku, shelf = f"sku-{item}", f"shelf-{item % 5}"
        moves[shelf] += 1
        if chance.random() < 0.2:
            sender.intent("CLEAR", sku, sku=sku, shelf=shelf)
            held[shelf] -= items.pop(sku, 0)
        else:
            count = chance.randint(1, 9)
            sender.intent("RECEIVE", sku, sku=sku, shelf=shelf, count=count)
            items[sku] = items.get(sku, 0) + count
            held[shelf] += count
        if number == 15_000:
            stock.events.until(lambda: stock.events.count >= 2_000)
            doomed.kill()
    sender.flush()
    stock.events.until(lambda: stock.events.count >= total)

    expected = [sorted(items.items()), [(shelf, held[shelf], moves[shelf]) for shelf in sorted(moves)]]
    queries = ["SELECT sku, stock FROM items", "SELECT shelf, stock, moves FROM shelves"]
    with psycopg.connect(database, autocommit=True) as warehouse:
        # A shared row is a hop behind the events.
        stock.events.until(lambda: warehouse.execute("SELECT sum(moves) FROM shelves").fetchone() == (total,))
        stock.check()
        stock.command("sink", "--once")
        assert [sorted(warehouse.execute(query)) for query in queries] == expected
    stock.command("sink", "duckdb:///stock.duckdb", "--once")
    with duckdb.connect(tmp_path / "stock.duckdb") as warehouse:
        assert [sorted(warehouse.sql(query).fetchall()) for query in queries] == expected
    assert stock.events.count == total
