import os

import pytest

from sagastream.schemas.errors import Halted
from sagastream.state import library
from sagastream.state.rocks import Database


def test_a_forked_child_that_cannot_copy_the_library_is_told_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setattr(library, "_used", {os.getppid(): None})
    (tmp_path / "file").touch()
    with pytest.raises(Halted, match="Connect only after the fork"):
        Database(tmp_path / "file" / "tables", sync=False, journal=False)
