"""`kinhash demo --serve`: the made-up hospitals stay up, each with its pages."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from kinhash.api.simulation import Federation, simulate
from kinhash.api.site import connect
from kinhash.demo.people import STUDY, hospitals
from kinhash.hosting import coordinator, node

_QUESTION = "Have you had patients like this one? Did the exercise programme keep them out of hospital?"


@contextmanager
def serving() -> Iterator[Federation]:
    """Each hospital has a data folder with its export, and north has a referral to answer."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kinhash-demo-")))
        exports = {}
        for site, table in hospitals().items():
            exports[site] = folder / f"{site}-data" / f"{site}.csv"
            exports[site].parent.mkdir()
            table.to_csv(exports[site], index=False)
        with simulate(STUDY, exports, folder) as federation:
            connect(STUDY.name, folder / "south", by="demo").refer("south-0001", ["north"], _QUESTION)
        # A simulation's nodes have no data folder, so they start again as a hospital would run them.
        hub = stack.enter_context(coordinator.serving(federation.coordinator.home, coordinator.Options()))
        for site, client in federation.nodes.items():
            stack.enter_context(
                node.serving(client.home, {"address": hub.address}, data_folder=exports[site].parent)
            )
            client.call("status")  # it waits for the link
        yield federation
