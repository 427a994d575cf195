"""Reads the invite that a node joins with, from wherever its staff put it."""

import os
from pathlib import Path

from kinhash.hosting.homes import user_name
from kinhash_protocol import limits
from kinhash_protocol.errors import NotFoundError
from kinhash_protocol.invite import PREFIX


def invite_text(given: str) -> str:
    """An invite as typed, or from the file that `given` names."""
    if PREFIX in given or not os.path.isfile(given):  # noqa: PTH113  (Path's own fails on a long name)
        return given
    return read_invite_file(Path(given))


def read_invite_file(path: Path) -> str:
    with path.open("rb") as file:
        # An invite is ASCII, so this reads it whichever encoding an editor or PowerShell saved it in.
        return file.read(8 * limits.INVITE_BYTES).decode("ascii", "ignore").replace("\0", "")


def first_invite(file: Path) -> str:
    """The invite that a node joins with at its first start."""
    try:
        return read_invite_file(file)
    except OSError as error:
        raise NotFoundError(
            f"This node has not joined, and cannot read its invite from {file}: {error.strerror}. "
            f"Put the operator's invite there, readable by the node's user ({user_name()})."
        ) from None
