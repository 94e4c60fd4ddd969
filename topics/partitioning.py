"""Which partition a key belongs to: Java's murmur2, as its default partitioner computes it."""

from confluent_kafka import murmur2


def partition_of(key: bytes, partitions: int) -> int:
    return murmur2(key, partitions)
