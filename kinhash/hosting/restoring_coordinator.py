"""Restores a coordinator, into SQLite or PostgreSQL whichever the backup came from.

Over an existing coordinator it adds what is missing and undoes nothing. Nodes have already acted on what
happened since the backup, and going back would revive revoked sites, used invites and deleted indexes.
"""

from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from coordinator import schema
from coordinator.store import Change
from kinhash.homes import Home
from kinhash.hosting import database
from kinhash.hosting.restoring import Keyed, Restoring, keyed, restoring
from kinhash_protocol.addresses import split_address
from kinhash_protocol.errors import RefusedError
from kinhash_protocol.v1.study_pb2 import PHASE_ENDED

_STANDINGS = ("invited", "joined", "revoked")  # an invite moves only this way
_GONE = {"has_left": True, "upload": None, "records": None, "upload_bytes": None}


def restore(
    home: Home, file: Path, by: str, database_url: str | None = None, address: str | None = None
) -> dict[str, Any]:
    if address:
        split_address(address)
    with restoring(home, file, schema.metadata, database_url) as job:
        theirs, ours = (database.settings_in(side, schema.settings) for side in (job.backup, job.present))
        if not theirs:
            raise RefusedError(f"{file} is from before the coordinator was set up, so it holds nothing.")
        if merged := ours.get("ca_key") == theirs["ca_key"]:
            _merge(job)
        else:
            _replace_unused(job, home)
        if address:
            Change(job.present).put(schema.settings, name="address", value=address)
            job.log(by, "move", "", address)
        job.log_restore(by, merged=merged)
        sites = [
            row["name"] for row in database.rows(job.present, schema.sites) if row["standing"] == "joined"
        ]
        address = database.settings_in(job.present, schema.settings)["address"]
        return job.summary() | {"address": address, "merged": merged, "sites": sites}


def _replace_unused(job: Restoring, home: Home) -> None:
    """The place is empty, or has only been set up, as a container does at its first start."""
    if keyed(job.present, schema.sites) or keyed(job.present, schema.studies):
        raise RefusedError(
            f"{home.path} holds another coordinator, with sites or studies of its own. "
            "Restore into an empty home or database."
        )
    entries = list(database.rows(job.present, schema.audit))
    for table in schema.metadata.sorted_tables:
        job.replace(table, database.rows(job.backup, table))
    if entries:
        job.carry_over(entries)


def _merge(job: Restoring) -> None:
    earlier, later = (job.present, job.backup) if job.merge_logs() else (job.backup, job.present)
    if later is job.backup:
        for table in (schema.settings, schema.operators):
            job.replace(table, database.rows(job.backup, table))
    sites = keyed(later, schema.sites)
    for key, old in keyed(earlier, schema.sites).items():
        new = sites.setdefault(key, old)
        if old["invite_digest"] == new["invite_digest"]:
            sites[key] = max(new, old, key=lambda row: _STANDINGS.index(row["standing"]))
    _merge_studies(job, earlier, later, sites)
    job.replace(schema.sites, sites.values())


def _merge_studies(job: Restoring, earlier: Connection, later: Connection, sites: Keyed) -> None:
    sides = (later, earlier)  # on a tie, `max` takes the first
    studies, builds, memberships = (
        {side: keyed(side, table) for side in sides}
        for table in (schema.studies, schema.builds, schema.memberships)
    )
    # 1. Each study goes by the side where it has come furthest.
    leader = _furthest(studies, "revision", "closed")
    # 2. So does each build. One that its study's side never knew is over, but keeps its receipts.
    source = _furthest(builds, "phase")
    new_builds = {key: builds[side][key] for key, side in source.items()}
    for key, build in new_builds.items():
        if key not in builds[leader[(build["study"],)]]:
            build["phase"] = PHASE_ENDED
    # 3. An approval or a departure that either side knows of stands.
    new_memberships = []
    for key in memberships[earlier] | memberships[later]:
        fingerprint, site = key
        known = [memberships[side][key] for side in sides if key in memberships[side]]
        side = source[(fingerprint,)]
        row = memberships[side].get(key, known[0])
        row["approval"] = next(filter(None, (each["approval"] for each in known)), None)
        over = new_builds[(fingerprint,)]["phase"] == PHASE_ENDED or sites[(site,)]["standing"] != "joined"
        if over or any(each["has_left"] for each in known):
            row |= _GONE
        # 4. An index stays only with a member, and only as that row describes it.
        if row["has_left"] or side is job.backup:
            Change(job.present).remove(schema.upload_parts, fingerprint=fingerprint, site=site)
        if row["upload"] and side is job.backup:
            parts = database.rows(job.backup, schema.upload_parts, fingerprint=fingerprint, site=site)
            database.add_rows(job.present, schema.upload_parts, parts)
        new_memberships.append(row)
    job.replace(schema.studies, (studies[side][key] for key, side in leader.items()))
    job.replace(schema.builds, new_builds.values())
    job.replace(schema.memberships, new_memberships)


def _furthest(tables: dict[Connection, Keyed], *columns: str) -> dict[tuple[Any, ...], Connection]:
    """For each key, the side whose row is highest in these columns."""
    return {
        key: max(
            (side for side, rows in tables.items() if key in rows),
            key=lambda side: [tables[side][key][column] for column in columns],
        )
        for rows in tables.values()
        for key in rows
    }
