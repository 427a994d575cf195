"""Runs a node or a coordinator as a process of its own, for simulations."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from kinhash.hosting.client import Client
from kinhash.hosting.homes import Home
from kinhash_protocol.errors import UnavailableError

_START_SECONDS = 120


@contextmanager
def spawned(home: Home, *options: str) -> Iterator["subprocess.Popen[bytes]"]:
    """Its log goes to a file in its home. It stops when this process does, however that ends."""
    command = [
        sys.executable,
        "-m",
        "kinhash",
        home.side,
        "serve",
        "--home",
        str(home.path),
        "--attached",
        *options,
    ]
    with (home.path / f"{home.side}.log").open("ab") as log:
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
        )
    try:
        yield process
    finally:
        try:
            process.communicate(timeout=20)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def wait_until_running(home: Home, process: "subprocess.Popen[bytes]") -> None:
    deadline = time.monotonic() + _START_SECONDS
    while not Client(home).is_running():
        if process.poll() is not None or time.monotonic() > deadline:
            raise UnavailableError(f"The {home.side} did not start. See {home.path / f'{home.side}.log'}.")
        time.sleep(0.02)
