"""Restores a node.

Invariants:
- No unfinished build goes on. It may have sent sums since the backup, and the same masks over other
  records would let the others take the difference. It is lost, and its whole epsilon counts.
- No row of the ledger that the home can still show is forgotten. Approvals given after the backup, in a
  home that is gone, come back at the next login: see `ledger.recover_approvals`.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kinhash.hosting.backups.making import array_sets
from kinhash.hosting.backups.restoring import Restoring, Row, restoring
from kinhash.hosting.homes import Home
from kinhash_protocol.errors import RefusedError
from kinhash_protocol.manifest import show_fingerprint
from kinhash_server.storage import backup_file, database, files
from platform_node.storage import schema
from platform_node.storage.arrays import ArrayStore
from platform_node.storage.builds import ARRAY_SETS, FORGOTTEN, LIVE, BuildRow
from platform_node.studies.serving import ServingBuild

_RECORDS = ("source", "mapping", "data_at", "outgrown", *ARRAY_SETS)


def restore(home: Home, file: Path, by: str) -> dict[str, Any]:
    arrays = ArrayStore(home.path / "builds")
    with restoring(home, file) as job:
        theirs, ours = (database.settings_in(side, schema.settings) for side in (job.backup, job.present))
        if "site" not in theirs:
            raise RefusedError(f"{file} is from before the node joined, so there is nothing to restore.")
        if "site" in ours and ours["secret"] != theirs["secret"]:
            raise RefusedError(
                f"{home.path} holds another node (site {ours['site']}). Restore into an empty --home."
            )
        if not all((job.folder / name).is_dir() for name in array_sets(job.backup)):
            raise backup_file.damaged(file)
        if not (kept := job.is_up_to_date()):
            job.take_backup()
        summary = job.finish(by, kept=kept)
        summary |= {"site": theirs["site"], "rolled_back": [], "lost": []}
        for row in job.rows(schema.builds):
            _put_back(job.folder, home.path, row)
            if row["standing"] not in LIVE or _is_whole(arrays, theirs["site"], row):
                continue
            if _roll_back(job, home, theirs["site"], row):
                summary["rolled_back"].append(row["study"])
            else:
                _lose(job, row)
                summary["lost"].append(row["study"])
        if (policy := job.folder / backup_file.POLICY).exists() and not (home.path / policy.name).exists():
            files.put_in_place(policy, home.path / policy.name)
        rows = [BuildRow(**row) for row in job.rows(schema.builds)]
        job.present.commit()
        arrays.sweep({row.fingerprint: row.array_sets for row in rows})
        return summary | {"studies": sorted({row.study for row in rows if row.standing in LIVE})}


def _is_whole(arrays: ArrayStore, site: str, row: Mapping[Any, Any]) -> bool:
    """True if the build has finished, and its arrays load."""
    if not row["index_name"]:
        return False
    try:
        ServingBuild.load(site, arrays, BuildRow(**row))
    except (RefusedError, KeyError, ValueError):
        return False
    return True


def _put_back(unpacked: Path, home: Path, row: Mapping[Any, Any]) -> None:
    """Put in place those of the row's sets that the backup has. A set never changes, so this only repairs."""
    build = Path("builds", row["fingerprint"].hex())
    for name in filter(None, (row[column] for column in ARRAY_SETS)):
        if (unpacked / build / name).is_dir():
            (home / build / name).mkdir(mode=0o700, parents=True, exist_ok=True)
            for array in list((unpacked / build / name).iterdir()):
                files.put_in_place(array, home / build / name / array.name)
            for folder in (build, build.parent):
                files.sync_folder(home / folder)


def _roll_back(job: Restoring, home: Home, site: str, row: Row) -> bool:
    """Undo the build's refreshes since the backup. False if it had not finished by then."""
    key = {"fingerprint": row["fingerprint"]}
    saved = job.backup.execute(schema.builds.select().filter_by(**key)).mappings().first()
    if not saved or not saved["index_name"]:
        return False
    _put_back(job.folder, home.path, saved)  # before the database names them
    if not _is_whole(ArrayStore(home.path / "builds"), site, saved):
        return False
    job.present.execute(schema.builds.update().filter_by(**key), {name: saved[name] for name in _RECORDS})
    return True


def _lose(job: Restoring, row: Row) -> None:
    key, lost = {"fingerprint": row["fingerprint"]}, {"standing": "lost", "charged": True}
    job.present.execute(schema.builds.update().filter_by(**key), FORGOTTEN | lost)
    job.present.execute(schema.journal.delete().filter_by(**key))
    job.log("node", "lose build", row["study"], show_fingerprint(row["fingerprint"]))
