"""Confluent-framed Avro at the edge of a log. Everything inside keeps seeing JSON."""
