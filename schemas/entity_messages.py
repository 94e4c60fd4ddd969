"""The messages of entities and projection rows. See `messages.py` for the conventions."""
