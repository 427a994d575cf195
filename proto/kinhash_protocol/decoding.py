"""Decodes a message from another party."""

from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from kinhash_protocol.errors import RefusedError

_Message = TypeVar("_Message", bound=Message)


def decode(kind: type[_Message], content: bytes) -> _Message:
    try:
        return kind.FromString(content)
    except DecodeError:
        raise RefusedError(f"A {kind.__name__} message is malformed.") from None


def printable(text: str, most: int) -> str:
    """Another party's words reach terminals and logs, so they are kept short and free of control codes."""
    return "".join(filter(str.isprintable, text[:most]))
