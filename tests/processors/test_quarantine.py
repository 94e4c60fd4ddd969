from hypothesis import given, settings
from hypothesis import strategies as st

from sagastream.processors.quarantine import ALONE, Quarantine, convicts, crowd


def test_suspects_run_in_smaller_crowds_as_their_deliveries_run_out():
    assert [crowd(lost, 5) for lost in range(6)] == [0, 0, 256, 16, ALONE, ALONE]
    assert [crowd(lost, 3) for lost in range(3)] == [0, 0, ALONE]
    assert [crowd(lost, 4) for lost in range(4)] == [0, 0, 16, ALONE]
    assert [crowd(lost, 7) for lost in range(7)] == [0, 0, 256, 16, 1, 1, ALONE]


@settings(derandomize=True)
@given(st.lists(st.tuples(st.sampled_from([1, 16, 256]), st.integers(1, 300), st.booleans()), max_size=10))
def test_no_crowd_is_exceeded_and_the_room_comes_back(arrivals):
    quarantine, running = Quarantine(), {}
    for batch, (size, count, half_end) in enumerate(arrivals):
        for number in range(count):
            if admitted := quarantine.admit("pod", (batch, number), size, 0):
                running[batch, number] = size
        assert running
        assert admitted or not quarantine.admit("pod", "another", size, 0)
        assert (len(running) == 1) if 1 in running.values() else [*running.values()].count(size) <= size
        for suspect in [*running][::2] * half_end:
            del running[suspect]
            quarantine.release(suspect)
    for suspect in running:
        quarantine.release(suspect)
    assert quarantine.admit("pod", "last", 1, 0)


def test_a_last_delivery_waits_for_the_process_to_empty_and_then_has_it_to_itself():
    quarantine = Quarantine()
    assert quarantine.is_open("worker", 0)
    assert not quarantine.admit("pod", "suspect", ALONE, 0)
    assert not quarantine.is_open("worker", 500)
    quarantine.idle("worker")
    assert quarantine.admit("pod", "suspect", ALONE, 600)
    assert not quarantine.is_open("worker", 60_000)
    assert not quarantine.admit("worker", "other", 256, 60_000)
    quarantine.release("suspect")
    assert quarantine.is_open("worker", 60_000)


def test_a_suspect_that_stops_asking_holds_nothing_back():
    quarantine = Quarantine()
    assert quarantine.is_open("worker", 0)
    assert not quarantine.admit("pod", "suspect", ALONE, 0)
    assert quarantine.is_open("worker", 1_000)


def test_only_a_death_alone_fails_a_task_unless_the_limit_leaves_no_room_for_that():
    assert [convicts(deaths, 5, alone=True) for deaths in (4, 5)] == [False, True]
    assert not convicts(9, 5, alone=False)
    assert convicts(1, 1, alone=False)
