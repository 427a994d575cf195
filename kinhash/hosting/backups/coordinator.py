"""Restores a coordinator, into SQLite or PostgreSQL whichever the backup came from."""

from pathlib import Path
from typing import Any

from coordinator.storage import schema
from kinhash.hosting.backups.restoring import restoring
from kinhash.hosting.homes import Home
from kinhash_protocol.audit_chain import timestamp
from kinhash_protocol.errors import RefusedError
from kinhash_server.storage import database


def restore(home: Home, file: Path, by: str, database_url: str | None = None) -> dict[str, Any]:
    with restoring(home, file, database_url) as job:
        theirs, ours = (database.settings_in(side, schema.settings) for side in (job.backup, job.present))
        if not theirs:
            raise RefusedError(f"{file} is from before the coordinator was set up, so it holds nothing.")
        same = ours.get("ca_key") == theirs["ca_key"]
        # One that has only been set up, as a container does at its first start, gives way.
        if not same and (job.rows(schema.sites) or job.rows(schema.studies)):
            raise RefusedError(
                "The home or database holds another coordinator, with sites or studies of its own. "
                "Restore into an empty one."
            )
        if not (kept := same and job.is_up_to_date()):
            job.take_backup()
            # They may have been used since, and an invite must never work twice.
            unused = schema.sites.update().filter_by(standing="invited")
            job.present.execute(unused.values(invite_expires=timestamp()))
            job.present.execute(schema.operators.delete().filter_by(password_hash=""))  # operators' links
        return job.finish(by, kept=kept) | {
            "address": (ours if kept else theirs)["address"],
            "sites": [row["name"] for row in job.rows(schema.sites) if row["standing"] == "joined"],
        }
