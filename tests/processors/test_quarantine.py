from hypothesis import given, settings
from hypothesis import strategies as st

from sagastream.processors.quarantine import Quarantine, crowd


def test_suspects_run_in_smaller_crowds_as_their_deliveries_run_out():
    assert [crowd(lost, 5) for lost in range(6)] == [0, 0, 256, 16, 1, 1]
    assert [crowd(lost, 3) for lost in range(3)] == [0, 0, 1]
    assert [crowd(lost, 4) for lost in range(4)] == [0, 0, 16, 1]
    assert [crowd(lost, 7) for lost in range(7)] == [0, 0, 256, 16, 1, 1, 1]


@settings(derandomize=True)
@given(st.lists(st.tuples(st.sampled_from([1, 16, 256]), st.integers(1, 300), st.booleans()), max_size=10))
def test_no_crowd_is_exceeded_and_the_room_comes_back(arrivals):
    quarantine, running = Quarantine(), {}
    for batch, (size, count, half_end) in enumerate(arrivals):
        for number in range(count):
            if quarantine.admits(size):
                quarantine.add((batch, number), size)
                running[batch, number] = size
        assert running
        assert running.get((batch, count - 1)) or not quarantine.admits(size)
        assert (len(running) == 1) if 1 in running.values() else [*running.values()].count(size) <= size
        if half_end:
            running = dict([*running.items()][1::2])
            quarantine.retain(running.__contains__)
    quarantine.retain(lambda _: False)
    assert quarantine.admits(1)
