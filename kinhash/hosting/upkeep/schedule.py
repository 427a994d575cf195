"""Refreshes a running node's studies at an interval, which the node keeps count of across restarts."""

import logging
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from kinhash.hosting.client import Client
from kinhash.hosting.homes import Home
from kinhash_protocol.audit_chain import timestamp
from kinhash_protocol.errors import KinhashError
from kinhash_server.storage.files import last_change

log = logging.getLogger(__name__)
_LOOK_SECONDS = 60.0  # so that a study that was approved meanwhile is noticed


def refresh_until(stop: threading.Event, home: Home, seconds: float) -> None:
    node, pause = Client(home), 0.0
    while not stop.wait(pause):
        pause = min(seconds, _LOOK_SECONDS)
        try:
            # A study's oldest build stands for it. A date in the future is from a clock that was wrong.
            last = {
                each["definition"]["name"]: each["scheduled_at"] for each in reversed(node.call("sources"))
            }
            for study, tried_at in last.items():
                if 0 <= (waited := time.time() - tried_at) < seconds:
                    pause = min(pause, seconds - waited)
                    continue
                failed = _refresh(stop, home, study, "schedule")
                if stop.is_set():
                    return
                node.call("note_scheduled_refresh", study=study, failed=failed, by="schedule")
        except KinhashError as error:  # such as a full disk
            log.error("%s", error)


def reread_after_upgrade(stop: threading.Event, home: Home) -> None:
    """Version 0.1 could store a gap for an extreme value. An unchanged export gives it back."""
    builds = Client(home).call("sources")
    for study in dict.fromkeys(each["definition"]["name"] for each in builds if each["needs_rereading"]):
        if all(_is_unchanged(each) for each in builds if each["definition"]["name"] == study):
            _refresh(stop, home, study, "upgrade")


def _is_unchanged(build: dict[str, Any]) -> bool:
    with suppress(OSError):
        return bool(build["source"]) and timestamp(last_change(Path(build["source"]))) <= build["data_as_of"]
    return False


def _refresh(stop: threading.Event, home: Home, study: str, by: str) -> bool:
    """`kinhash node refresh`, in a process of its own, which gives its memory back. True if it failed."""
    command = [
        sys.executable,
        "-m",
        "kinhash",
        "node",
        "refresh",
        study,
        "--by",
        by,
        "--home",
        str(home.path),
    ]
    # Its messages can quote a patient's values, so they stay out of the log.
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
        while job.poll() is None:
            if stop.is_set():
                job.terminate()
            time.sleep(0.1)
    if not job.returncode:
        log.info("Study %s was refreshed", study)
    elif not stop.is_set():
        log.error(
            "Study %s was not refreshed; its old records serve on. See why: kinhash node refresh %s",
            study,
            study,
        )
    return bool(job.returncode)
