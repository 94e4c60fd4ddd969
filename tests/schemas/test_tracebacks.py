import traceback

import pytest

from sagastream.schemas.errors import Failure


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
        assert failure.message == str(caught.value)
