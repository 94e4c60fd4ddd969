import traceback

import pytest

from sagastream.schemas.errors import Failure, Rejected


def plain(text):
    raise ValueError(text)


def at_either_line(text):
    if text == "first":
        plain(text)
    plain(text)


def noted(text):
    error = KeyError(text)
    error.add_note(f"about {text}")
    raise error


def chained(text):
    try:
        plain(text)
    except ValueError as error:
        raise RuntimeError(text) from error


def grouped(text):
    raise ExceptionGroup(text, [ValueError(text)])


@pytest.mark.parametrize("fail", [plain, at_either_line, noted, chained, grouped])
def test_a_failure_has_the_traceback_that_python_prints_each_time(fail):
    for text in ("first", "second", "first"):
        with pytest.raises(Exception) as caught:
            fail(text)
        failure = Failure.of(caught.value)
        assert failure.traceback == "".join(traceback.format_exception(caught.value))
        assert failure.message == str(caught.value) + (f": ValueError: {text}" if fail is grouped else "")


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


def test_a_groups_failure_names_each_cause_at_any_depth():
    inner = ExceptionGroup("inner", [KeyError("sku"), Rejected("LOW", "too little"), Unprintable()])
    failure = Failure.of(ExceptionGroup("outer", [TimeoutError(), inner, TimeoutError()]))
    assert str(failure) == (
        "ExceptionGroup: outer (3 sub-exceptions): TimeoutError (2 times); KeyError: 'sku'; "
        "Rejected: LOW: too little; Unprintable: <exception str() failed>"
    )
    names = {name.rpartition(".")[2] for name in failure.classes}
    assert names >= {"ExceptionGroup", "TimeoutError", "OSError", "KeyError", "LookupError", "Rejected"}


def test_a_huge_group_still_shows_its_first_causes_and_keeps_its_last_class():
    group = ExceptionGroup("wide", [*(ValueError(f"{n}" + "x" * 5_000) for n in range(500)), KeyError()])
    for _ in range(2_000):
        group = ExceptionGroup("deep", [group])
    failure = Failure.of(group)
    assert "ValueError: 9x" in failure.message and failure.message.endswith("and 491 more")
    assert "builtins.KeyError" in failure.classes
