from collections import Counter

from sagastream import metrics
from sagastream.processors.stats import Stats
from sagastream.runtime import totals
from sagastream.topics.log import Lag


def scraped(stats, lag, ready):
    return totals.parse(metrics.exposition(metrics.Reading(stats, Lag(lag, 0, ready), 3, ready)))


def values(families):
    parsed = totals.parse(totals.exposition(families))
    return {(it.name.removeprefix(metrics.PREFIX), *it.labels.values()): it.value for f in parsed for it in f.samples}


FIRST = Stats(messages=5, timer_lateness=0.5, runs_ended=Counter(completed=2), held={0: (("intents", 1), 4.0)})
SECOND = Stats(messages=7, timer_lateness=2, runs_ended=Counter(completed=1, failed=1), held={1: (("intents", 1), 3.0)})


def test_amounts_are_added_and_delays_are_the_worst():
    first, second = scraped(FIRST, 10, ready=True), scraped(SECOND, 20, ready=False)
    total = values(totals.combine(first + second))
    assert total.keys() == values(first).keys()
    assert (total["messages_total",], total["input_lag",], total["partitions",]) == (12, 30, 6)
    assert (total["runs_ended_total", "completed"], total["runs_ended_total", "failed"]) == (3, 1)
    assert (total["timer_lateness_seconds",], total["deadline_held_seconds", "intents-1"]) == (2, 4)
    assert total["ready",] == 0
    for name in ("process_start_time_seconds", "process_max_fds"):
        assert total[name,] == values(first)[name,]


def test_a_process_that_has_ended_leaves_its_counters_and_no_gauge():
    total = values(totals.combine(totals.counters(scraped(SECOND, 20, ready=False)) + scraped(FIRST, 10, ready=True)))
    assert (total["messages_total",], total["input_lag",], total["timer_lateness_seconds",]) == (12, 10, 0.5)
    assert total["ready",] == 1
