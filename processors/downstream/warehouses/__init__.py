"""Sinks that load the projection topics into DuckDB and PostgreSQL, and the reads of what they loaded."""
