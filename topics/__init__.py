"""The log: topic names, partitioning, and its Kafka, local and in-memory forms."""
