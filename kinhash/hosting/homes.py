"""A home is the folder with a node's or a coordinator's state. Whoever can read it can use that side."""

import getpass
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Home:
    """A node and a coordinator may share a folder, so their files have different names."""

    path: Path
    side: Literal["node", "coordinator"]

    @classmethod
    def of(cls, side: Literal["node", "coordinator"], given: str | Path | None) -> "Home":
        return cls(
            Path(given or os.environ.get("KINHASH_HOME") or "~/.kinhash").expanduser().absolute(), side
        )

    @property
    def database(self) -> Path:
        return self.path / f"{self.side}.db"

    @property
    def lock(self) -> Path:
        return self.path / f"{self.side}.lock"

    @property
    def control(self) -> Path:
        """While the side is running: its loopback port, and the key that opens it."""
        return self.path / f"{self.side}.control"


def user_name() -> str:
    """Who is acting, for the audit log."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"user {os.getuid()}"
