import pytest
from fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_each_seed_gives_a_result_or_one_of_our_errors(name):
    target, seeds = TARGETS[name]
    assert len(seeds()) >= 10
    for seed in seeds():
        target(seed)
