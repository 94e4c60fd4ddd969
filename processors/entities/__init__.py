"""The entity language and the state machine of entities."""
