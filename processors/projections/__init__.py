"""The state machine of projection rows."""
