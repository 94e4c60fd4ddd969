"""What a pod counts as it goes. Plain numbers, so that counting costs the loop next to nothing."""

import time
from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Stats:
    heartbeat: float = field(default_factory=time.monotonic)  # when the loop last came round
    messages: int = 0
    commits: int = 0
    commit_seconds: float = 0.0
    aborts: int = 0
    timer_lateness: float = 0.0  # seconds, of the last timer that fired
    dead_letters: int = 0
    runs_ended: Counter[str] = field(default_factory=Counter)  # by status
    # By owned partition: how many runs are blocked, and how many have unresolved steps that need a person.
    attention: dict[int, tuple[int, int]] = field(default_factory=dict)
    # By owned partition, while a deadline is held: the input that it waits for, and the seconds that it has.
    held: dict[int, tuple[tuple[str, int], float]] = field(default_factory=dict)
