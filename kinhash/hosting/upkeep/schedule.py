"""Refreshes a running node's studies at an interval."""

import logging
import subprocess
import sys
import threading
import time

from kinhash.hosting.client import Client
from kinhash.hosting.homes import Home

log = logging.getLogger(__name__)


def refresh_until(stop: threading.Event, home: Home, seconds: float) -> None:
    """Each refresh is `kinhash node refresh` in a process of its own, which gives its memory back."""
    node = Client(home)
    while not stop.wait(seconds):
        for study in dict.fromkeys(entry["definition"]["name"] for entry in node.call("studies")):
            command = [
                "-m",
                "kinhash",
                "node",
                "refresh",
                study,
                "--by",
                "schedule",
                "--home",
                str(home.path),
            ]
            # Its messages can quote a patient's values, so they stay out of the log.
            with subprocess.Popen(
                [sys.executable, *command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            ) as job:
                while job.poll() is None:
                    if stop.is_set():
                        job.terminate()
                    time.sleep(0.1)
            if stop.is_set():
                return
            if job.returncode:
                log.error(
                    "Study %s was not refreshed; its old index serves on. See why: kinhash node refresh %s",
                    study,
                    study,
                )
                node.call("note_failed_refresh", study=study, by="schedule")
            else:
                log.info("Study %s was refreshed", study)
