"""What a forked child does with the connections that it inherits: nothing at all."""

import ctypes
import os
import sys
import weakref

_owners: weakref.WeakSet[object] = weakref.WeakSet()


def leave_to_parent(owner: object) -> None:
    """No child will ever free the object, or what it refers to, even as the child exits.

    Freeing RocksDB or a Kafka client closes it: that writes to the parent's files and sockets, and waits for threads
    that the child doesn't have.
    """
    _owners.add(owner)


def _in_child() -> None:
    for owner in _owners:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))
    # RocksDB's exit handler joins its threads, even with no database open, and would crash the child. This ends the
    # child before the C handlers that it inherited. Python's, and those that the child adds, still run.
    if "rocksdict" in sys.modules and hasattr(libc := ctypes.CDLL(None), "on_exit"):
        libc.on_exit(libc._exit, None)


os.register_at_fork(after_in_child=_in_child)
