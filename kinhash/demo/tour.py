"""`kinhash demo`: builds a federation of made-up hospitals, and shows what is sent and what comes back."""

import json
import time
from typing import Any

import pandas as pd
from sqlalchemy import URL, create_engine

from coordinator.storage import schema
from coordinator.storage.merged_tables import read_runs
from coordinator.storage.store import Store
from kinhash.api.exports import Export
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
    sizes = ", ".join(f"{site} has {len(table):,}" for site, table in tables.items())
    say(f"{sizes}. Some answers are missing.")
    with working("Enrolling three nodes over gRPC and TLS, and building the study"):
        federation = simulate(STUDY, tables)
    people = {site: table.set_index(STUDY.id) for site, table in tables.items()}
    own = people["north"]
    lacks_grip = own[own["grip"].isna() & (own.isna().sum(axis=1) == 1)]
    patient = str((lacks_grip[["age", "height", "weight"]] - [60, 165, 72]).abs().sum(axis=1).idxmin())
    with federation:
        north = federation["north"]
        say(f"\nOne of north's records, {patient}, which stays at north:")
        _show_record(own.loc[[patient]])

        _heading("2. What north's node sent to the coordinator")
        _show_upload(federation, "north", len(own))

        _heading(f"3. similar: a private search for patients like {patient}")
        matches = north.similar(patient)
        _show_matches(matches)
        say("North named only a region, and estimated the other hospitals' matches from their noisy counts.")
        say("They were not asked, and have seen nothing. A long reference is cut short here.")

        _heading(f"4. predict and cohort: the missing value of {patient}, and how such patients fared")
        print_table(_rows(north.predict(patient).drop(columns=["probability"])))
        say("low to high is a 90% interval. neighbour_mean is from all three hospitals' noisy groups.\n")
        cohort = north.cohort(patient)
        print_table(_rows(cohort.outcomes), f"About {cohort.people} patients are like this one:")

        elsewhere = next((site for site in matches["site"] if site != "north"), "south")
        _heading(f"5. refer: a clinician at north chooses to ask {elsewhere}")
        _show_referral(federation, patient, elsewhere)

        _heading("6. fill and cluster: north's whole table, with no query to anyone")
        filled = north.fill()
        say(f"{filled.attrs['filled_cells']:,} gaps get a best guess. Now {patient} reads:")
        _show_record(filled.loc[[patient]])
        say("\nEvery hospital gets the same clusters of the joint population:")
        print_profiles(north.cluster(k=4))

        _heading('7. What search = "exact" would add, if all members agreed to it')
        _show_exact_search(federation, tables, patient, matches)
    say(f"\nThat took {time.monotonic() - started:.0f} s. To try it yourself: kinhash demo --serve")


def _show_upload(federation: Federation, site: str, records: int) -> None:
    engine = create_engine(URL.create("sqlite", database=str(federation.coordinator.home.database)))
    content = b"".join(row["content"] for row in Store(engine).rows(schema.upload_parts, site=site))
    engine.dispose()
    runs = read_runs(content)
    pairs = runs["token"].repeat(runs["count"])
    say(f"{len(pairs):,} (record id, index) pairs for its {records:,} records, in {len(content):,} bytes.")
    say("A few of them, read back from the coordinator's own database:\n")
    places = [start + offset for start in (0, len(pairs) // 3, 2 * len(pairs) // 3) for offset in (0, 1)]
    print_table([{"record id": at, "index": f"{pairs[at]:016x}"} for at in places])
    say("\nAn index is the opaque name of a bucket of similar people. Each bucket's count is noisy, so a")
    say("record id is only a slot: some slots are decoys, and some people have none.")
    say(
        f"All else was sealed, noisy totals. One epsilon of {STUDY.epsilon:g} covers it all, whatever is "
        "asked later."
    )


def _show_referral(federation: Federation, patient: str, site: str) -> None:
    north, other = federation["north"], federation[site]
    referral = north.refer(patient, [site], "Do you have patients like mine? Did the programme help them?")
    received = other.referral(referral, k=3)
    say(f'The steward at {site} reads "{received.message}",\nand sees the matched columns, with no id:')
    _show_record(pd.DataFrame([received.patient]))
    closest = received.matches[["id", "similarity", "age", "sex", "programme", "admitted"]]
    print_table(_rows(closest), f"\nBeside them are {site}'s own closest patients, which only {site} sees:")
    other.accept(referral, "Here are two.", share=closest["id"][:2], columns=["programme", "admitted"])
    answered = north.referral(referral)
    print_table(
        _rows(answered.matches), f'\nThe steward accepts, and north gets "{answered.reply}" with only this:'
    )


def _show_exact_search(
    federation: Federation, tables: dict[str, pd.DataFrame], patient: str, private: pd.DataFrame
) -> None:
    def resolved(matches: pd.DataFrame) -> set[str]:
        return {federation[row["site"]].resolve(row["reference"]) for row in _rows(matches)}

    found = resolved(private)
    amended = STUDY.changed(privacy={"search": "exact"})
    with working("Amending the study"):
        federation.build(amended, {site: Export.read(amended, table) for site, table in tables.items()})
    exact = federation["north"].similar(patient)
    _show_matches(exact)
    say("Every hospital now ranked its own records, so no similarity is an estimate.")
    say(
        f"The private search's references had led to {len(found & resolved(exact))} of these {len(exact)} "
        "patients."
    )
    say("The price: every hospital saw the patient's matched columns, and a member can craft searches.")


def _show_matches(matches: pd.DataFrame) -> None:
    cut = [text if len(text) < 40 else f"{text[:22]}...{text[-4:]}" for text in matches["reference"]]
    print_matches(_rows(matches.assign(reference=cut)))


def _heading(text: str) -> None:
    say(f"\n{text}\n{'=' * len(text)}")


def _show_record(record: pd.DataFrame) -> None:
    values = [f"{name}={shown(value) or '?'}" for name, value in _rows(record)[0].items()]
    say("  " + ",\n  ".join(", ".join(values[at : at + 5]) for at in range(0, len(values), 5)))


def _rows(table: pd.DataFrame) -> Any:
    return json.loads(table.to_json(orient="records"))
