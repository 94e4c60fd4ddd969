"""The ledger's intents, and the check that each counted exactly once. The same for us and for Quix Streams."""

from collections import Counter

import msgspec

from benchmarks.broker import Broker
from benchmarks.method import expect, warm_up
from benchmarks.traffic import Record, Traffic, of_type

DEPOSITED = of_type("DEPOSITED")


class _Payload(msgspec.Struct, gc=False):
    amount: int


class _Event(msgspec.Struct, gc=False):
    key: str
    seq: int
    payload: _Payload


class _Row(msgspec.Struct, gc=False):
    account_id: str
    balance: int
    step: int


class Deposits:
    def __init__(self, accounts: int) -> None:
        self.accounts = accounts
        self.balances: Counter[str] = Counter()
        self.count = 0

    def intents(self, count: int) -> list[Record]:
        """The next deposits, which the caller will send. They go round all the accounts."""
        records = []
        for number in range(self.count, self.count + count):
            account, amount = f"a{number * 7919 % self.accounts}", number % 97 + 1
            self.balances[account] += amount
            intent = {"type": "intent", "action": "DEPOSIT", "input": {"account_id": account, "amount": amount}}
            records.append((account.encode(), msgspec.json.encode(intent)))
        self.count += count
        return records

    def warm(self, traffic: Traffic, count: int) -> list[Record]:
        """Runs the warm-up for `count` timed deposits, and gives those."""
        traffic.seconds(self.intents(warm_up(count)), DEPOSITED, warm_up(count))
        return self.intents(count)

    def check(self, broker: Broker, app: str) -> None:
        seqs: Counter[str] = Counter()
        sums: Counter[str] = Counter()
        for event in map(msgspec.json.Decoder(_Event).decode, broker.values(f"{app}.events")):
            seqs[event.key] += 1
            sums[event.key] += event.payload.amount
            if event.seq != seqs[event.key]:
                expect(f"the next event of {event.key}", event.seq, seqs[event.key])
        expect("events", seqs.total(), self.count)
        expect("the sums of the events", sums, self.balances)
        rows = map(msgspec.json.Decoder(_Row).decode, broker.values(f"{app}.projection.balances"))
        expected = {account: (balance, 1) for account, balance in self.balances.items()}
        expect("the rows' balances and saga steps", {row.account_id: (row.balance, row.step) for row in rows}, expected)
