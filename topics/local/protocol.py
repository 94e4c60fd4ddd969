"""What a guest and the holder say over the folder's socket: MessagePack frames, each after its length.

A guest opens two connections, each with a `Hello`. On one it calls the journal's methods. On the other the holder
names the topics that have grown.
"""

import socket
import typing
from collections.abc import Callable
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from sagastream.topics.local.journal import Journal


class Hello(Struct):
    purpose: Literal["call", "watch", "take over"]
    guest: str


class Call(Struct, array_like=True):
    method: str
    arguments: Raw


class Answer(Struct, array_like=True):
    value: Raw
    halted: str | None = None


class Method:
    """One of the journal's methods, with decoders made from its annotations."""

    def __init__(self, function: Callable[..., object]) -> None:
        hints = typing.get_type_hints(function)
        self.function = function
        self.result: Callable[[Raw], Any] = msgspec.msgpack.Decoder(hints.pop("return")).decode
        self.arguments: Callable[[Raw], Any] = msgspec.msgpack.Decoder(tuple[*hints.values()]).decode  # type: ignore[misc]


METHODS = {
    name: Method(getattr(Journal, name))
    for name in ("identity", "starts", "ends", "append", "fetch", "take", "progress", "leave", "page")
}


def raw(value: object) -> Raw:
    return Raw(msgspec.msgpack.encode(value))


def send(connection: socket.socket, value: object) -> None:
    data = msgspec.msgpack.encode(value)
    connection.sendall(len(data).to_bytes(4) + data)


T = typing.TypeVar("T")


def receive(connection: socket.socket, kind: type[T]) -> T:
    return msgspec.msgpack.decode(_exactly(connection, int.from_bytes(_exactly(connection, 4))), type=kind)


def _exactly(connection: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        count = connection.recv_into(rest)
        if not count:
            raise ConnectionResetError("the other process closed the connection")
        rest = rest[count:]
    return data


def hang_up(connection: socket.socket) -> None:
    """Also wakes a thread that is blocked on the connection, which `close` doesn't."""
    try:
        connection.shutdown(socket.SHUT_RDWR)
    except OSError:  # the other end was first
        return
