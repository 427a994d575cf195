"""Nothing that the coordinator receives, stores or logs in a full run holds a patient's id or value."""

import logging
import struct
from contextlib import suppress

import numpy as np
import pytest

import kinhash
from coordinator.storage import schema
from coordinator.storage.merged_tables import read_runs
from tests.kit import Network, make_people, make_study, stored

PATIENT, HEIGHT, NEWCOMER = "MRN-CANARY-7731", 187.654321, 151.987654
SITES = ("north", "south", "east")


def forms(value):
    return [str(value).encode(), *(struct.pack(layout, value) for layout in ("<d", ">d"))]


NEEDLES = [
    PATIENT.encode(),
    PATIENT.encode("utf-16-le"),
    b"north-00",
    b"south-00",
    *forms(HEIGHT),
    *forms(NEWCOMER),
]


def leaks(content):
    return [needle for needle in NEEDLES if needle in content]


@pytest.mark.parametrize(
    ("scheme", "search"), [("tuned", "private"), ("tuned", "exact"), ("paper", "private")]
)
def test_no_id_or_value_reaches_the_coordinator(tmp_path, wire, caplog, scheme, search):
    for package in ("kinhash", "coordinator", "platform_node"):
        caplog.set_level(logging.DEBUG, package)
    data = {site: make_people(site) for site in SITES}
    data["north"].loc[0, ["id", "height"]] = [PATIENT, HEIGHT]
    # The weakest settings, under which a value that escaped its seal would be there exactly.
    study = make_study(
        SITES, hashing={"scheme": scheme}, privacy={"epsilon": "none", "min_group": 1, "search": search}
    )
    with Network(tmp_path) as network:
        network.build(study, data)
        north, south = network.site("north"), network.site("south")
        twin = south.similar(data["north"].iloc[0].drop("id"), k=50)
        assert PATIENT in {
            north.resolve(reference) for reference in twin[twin["site"] == "north"]["reference"]
        }
        north.similar(PATIENT)
        north.predict(PATIENT, "height")
        south.predict({"height": NEWCOMER, "age": 30})
        if scheme == "tuned":
            north.cohort(PATIENT)
            south.accept(north.refer(PATIENT, "south", f"About {PATIENT}"), PATIENT)
            asked = south.refer(data["north"].iloc[0].drop("id"), "north", "Any like this?")
            north.accept(asked, share=[PATIENT], columns=["height"])
            assert south.referral(asked).matches["height"].tolist() == [HEIGHT]
        north.fill(), north.cluster(2), north.refresh(data["north"])
        for mistake in (lambda: south.similar(PATIENT), lambda: north.similar({"age": HEIGHT})):
            with suppress(kinhash.KinhashError):
                mistake()
        audits = str([network.audit(site) for site in SITES]).encode()
        assert leaks(stored(tmp_path / "coordinator")) == []
    assert len(wire) > 50 and any(b"fitness" in message for message in wire)
    assert leaks(b"".join(wire)) == []
    assert leaks(caplog.text.encode()) == []
    assert leaks(audits) == []
    assert leaks(stored(tmp_path / "east")) == []
    assert {PATIENT.encode(), struct.pack("<d", HEIGHT)} <= set(
        leaks(stored(tmp_path / "north"))
    )  # the control


def test_in_the_paper_scheme_no_record_id_links_two_tables_or_two_uploads(network):
    people = make_people("north", 2_000).sort_values("height")
    network.build(
        make_study(["north"], hashing={"scheme": "paper", "tables": 16, "bits": 4}), {"north": people}
    )
    (build,) = network.nodes["north"].studies.of("fitness")
    runs = read_runs(b"".join(row["content"] for row in network.hub.store.rows(schema.upload_parts)))
    assert runs["count"].sum() == 16 * 2_000

    def places():
        """What only the node knows: for each table and record, its record id's place within that table."""
        return np.argsort(build.serving.index.hashed.rows.reshape(16, 2_000), axis=1)

    first = places()
    # Guess that two tables' rows at the same place are one record: right about once in 2,000.
    assert (first[:-1] == first[1:]).mean() < 0.005
    assert (first == np.arange(2_000)).mean() < 0.005
    network.site("north").refresh(people)
    assert (places() == first).mean() < 0.25  # a record alone in its bucket has nowhere else to be
