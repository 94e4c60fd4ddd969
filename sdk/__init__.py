"""Sagas on Kafka."""
