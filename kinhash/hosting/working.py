"""Does a node's job in a process of its own, which gives its memory back and can be stopped.

The process is `kinhash.jobs`. It reads an order as one line of JSON, and writes a line for each stage and one
for its result or its error. It stops when its input closes, so it never outlives the node.
"""

import asyncio
import json
import logging
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from kinhash.hosting.homes import Home
from kinhash_protocol import errors
from platform_node.service.workshop import Order, Progress

log = logging.getLogger(__name__)


async def work(home: Home, order: Order, report: Callable[[Progress], None]) -> dict[str, Any]:
    command = [sys.executable, "-P", "-m", "kinhash.jobs", str(home.path)]
    # What it would print of a fault could quote a patient's value.
    process = subprocess.Popen(  # noqa: ASYNC220  (the loop's own way forks, which gRPC's threads cannot bear)
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    assert process.stdin and process.stdout
    try:
        process.stdin.write(json.dumps(vars(order)).encode() + b"\n")
        process.stdin.flush()
        while line := await asyncio.to_thread(process.stdout.readline):
            match json.loads(line):
                case {"result": dict(result)}:
                    return result
                case {"error": kind, "message": message}:
                    raise errors.by_name(kind)(message)
                case {"fault": place}:
                    log.error("%s", place)
                    raise errors.KinhashError("Internal error; the node's log has its place.")
                case progress:
                    report(Progress(**progress))
        raise errors.UnavailableError("The work stopped before its end. The machine may be short of memory.")
    finally:
        process.kill()
        await asyncio.to_thread(process.communicate)
