"""One account on one partition, kept through a lease: the smallest state whose loss shows."""

import contextlib

import msgspec
from support.kafka import put, to
from support.logs import until

from sagastream.topics import names
from sagastream.topics.log import Aborted

ACCOUNT = b"raccount"


def stored(balance):
    return msgspec.msgpack.encode([0, False, balance])


def balance_in(store):
    return msgspec.msgpack.decode(store.get(ACCOUNT) or stored(0))[2]


def deposit(pod, amount):
    """Applies all input up to and including a new deposit, and gives the balance."""
    pod.log.append([to(names.INTENTS, b"%d" % amount)])

    def turn():
        amounts = [int(value) for value in pod.take(1)]
        with contextlib.suppress(Aborted):
            pod.lease.commit([], {0: put(ACCOUNT, state=stored(balance_in(pod.stores[0]) + sum(amounts)))})
            return amount in amounts

    until(turn)
    return balance_in(pod.stores[0])


def visit(site, disk, amount, **settings):
    """A pod starts on this disk, takes one deposit and stops."""
    with contextlib.closing(site.pod(disk, partitions=1, **settings)) as pod:
        return deposit(pod, amount)


def reset_offsets(site):
    """What `kafka-consumer-groups.sh --reset-offsets --to-current` does to the three input topics."""
    for topic in names.INPUTS:
        site.move_offset(topic, site.committed(topic).offset)
