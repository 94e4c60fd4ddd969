"""The store that holds a partition's records, and its timer index."""
