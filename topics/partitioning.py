"""Which partition a key belongs to: Java's murmur2, as its default partitioner computes it."""

from collections.abc import Callable

from confluent_kafka import murmur2

partition_of: Callable[[bytes, int], int] = murmur2  # of a key, given how many partitions there are
