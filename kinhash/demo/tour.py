"""`kinhash demo`: builds a federation of made-up hospitals, and shows what is sent and what comes back."""

import json
import time
from typing import Any

import pandas as pd
from sqlalchemy import URL, create_engine

from coordinator.storage import schema
from coordinator.storage.merged_tables import read_runs
from coordinator.storage.store import Store
from kinhash.api.simulation import Federation, simulate
from kinhash.cli.printing import print_table, say, shown, working
from kinhash.cli.queries import print_matches
from kinhash.cli.tables import print_profiles
from kinhash.demo.people import STUDY, hospitals


def tour() -> None:
    started = time.monotonic()
    tables = hospitals()
    say("Kinhash demo. Every person below is GENERATED: no real patient appears.")
    _heading("1. Three hospitals, each with its own records")
    say(
        ", ".join(f"{site} has {len(table):,}" for site, table in tables.items())
        + ". Some answers are missing."
    )
    with working("Enrolling three nodes over gRPC and TLS, and building the study"):
        federation = simulate(STUDY, tables)
    with federation:
        north, people = federation["north"], tables["north"].set_index(STUDY.id)
        patient = str(people.index[people["grip"].isna() & people["high_pressure"].isna()][0])
        say(f"\nOne of north's records, {patient}, which stays at north:")
        _show_record(people.loc[[patient]])

        _heading("2. What north's node sent to the coordinator")
        _show_upload(federation, "north", len(people))

        _heading(f"3. similar: the closest records to {patient}, at any hospital")
        matches = north.similar(patient, k=5)
        print_matches(_rows(matches))
        elsewhere = matches[matches["site"] != "north"]
        best = (matches if elsewhere.empty else elsewhere).iloc[0]
        found = federation[best["site"]].resolve(best["reference"])
        say(f"\nOnly {best['site']} can turn its reference into a patient. There, it is {found}:")
        _show_record(tables[best["site"]].set_index(STUDY.id).loc[[found]])

        _heading(f"4. predict: the missing values of {patient}")
        print_table(_rows(north.predict(patient)))
        say("low to high is a 90% interval. neighbour_mean is over similar people at all three hospitals.")

        _heading("5. fill: north's whole table, with no query to anyone")
        filled = north.fill()
        say(f"{filled.attrs['filled_cells']:,} gaps are filled. Now {patient} reads:")
        _show_record(filled.loc[[patient]])

        _heading("6. cluster: the joint population, with the same profiles at every hospital")
        print_profiles(_rows(federation["east"].cluster(k=4).profiles.reset_index()))
        say(f"Sizes and profiles carry differential-privacy noise (epsilon {STUDY.epsilon:g}).")
    say(f"\nThat took {time.monotonic() - started:.0f} s. To try it yourself: kinhash demo --write demo")


def _show_upload(federation: Federation, site: str, records: int) -> None:
    engine = create_engine(URL.create("sqlite", database=str(federation.coordinator.home.database)))
    content = b"".join(row["content"] for row in Store(engine).rows(schema.upload_parts, site=site))
    engine.dispose()
    runs = read_runs(content)
    pairs = runs["token"].repeat(runs["count"])
    say(f"{len(pairs):,} (record id, index) pairs, packed into {len(content):,} bytes.")
    say("A few of them, read back from the coordinator's own database:\n")
    places = [table * records + offset for table in range(3) for offset in (0, 1)]
    print_table(
        [{"table": at // records + 1, "record id": at, "index": f"{pairs[at]:016x}"} for at in places]
    )
    say("\nAn index is an opaque token: equal ones mean similar people.")
    say("A person has an unrelated record id in each table.")
    say("All else was keys and masked, noisy sums, sealed so that the coordinator cannot open them.")


def _heading(text: str) -> None:
    say(f"\n{text}\n{'=' * len(text)}")


def _show_record(record: pd.DataFrame) -> None:
    values = [f"{name}={shown(value) or '?'}" for name, value in _rows(record)[0].items()]
    say(f"  {', '.join(values[:6])},\n  {', '.join(values[6:])}")


def _rows(table: pd.DataFrame) -> Any:
    return json.loads(table.to_json(orient="records"))
