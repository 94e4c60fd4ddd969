"""Topic names as the code knows them. On Kafka each is prefixed with `<app>.`."""

INTENTS = "intents"
SIGNALS = "signals"
OUTCOMES = "outcomes"
EVENTS = "events"
CHANGELOG = "changelog"
REPLIES = "replies"
DEAD_LETTERS = "dead-letters"
REPLAYS = "replays"  # which dead letters were sent again
TASKS = "tasks."
PROJECTION = "projection."

INPUTS = (INTENTS, SIGNALS, OUTCOMES)


def tasks(queue: str) -> str:
    return TASKS + queue


def projection(table: str) -> str:
    return PROJECTION + table
