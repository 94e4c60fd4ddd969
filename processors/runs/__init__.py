"""The state machine of workflow runs."""
