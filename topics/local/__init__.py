"""The log in a folder, for the embedded host."""
