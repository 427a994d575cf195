"""What commands that stay up have in common: a log, and a clean stop."""

import logging
import os
import signal
import threading
import time


def prepare(*, attached: bool = False, level: int = logging.INFO) -> threading.Event:
    """Returns the event that Ctrl-C or SIGTERM sets."""
    # Idle BLAS threads spin, which slows the queries that run beside a build.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    logging.Formatter.converter = time.gmtime
    logging.basicConfig(format="%(asctime)sZ %(levelname)s %(message)s", datefmt="%Y-%m-%dT%H:%M:%S")
    for package in ("kinhash", "coordinator", "platform_node", "kinhash_server"):
        logging.getLogger(package).setLevel(level)
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())

    def watch_parent() -> None:
        while os.read(0, 1_024):
            pass
        stop.set()

    if attached:
        threading.Thread(target=watch_parent, daemon=True).start()
    return stop


def wait(stop: threading.Event) -> None:
    while not stop.wait(0.5):  # on Windows, a wait with no end does not see Ctrl-C
        pass
