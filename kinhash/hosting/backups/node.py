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

from kinhash.hosting.backups.making import SHELVED, shelved_sets
from kinhash.hosting.backups.restoring import Restoring, Row, restoring
from kinhash.hosting.homes import Home
from kinhash_protocol.errors import RefusedError
from kinhash_protocol.manifest import Manifest, show_fingerprint
from kinhash_server.storage import backup_file, database, files
from platform_node.maths import models
from platform_node.maths.cells import Records
from platform_node.storage import schema
from platform_node.storage.arrays import ArrayStore
from platform_node.studies.approvals import FORGOTTEN, LIVE
from platform_node.studies.index import Index

_RECORDS = ("source", "mapping", "data_at", *SHELVED)


def restore(home: Home, file: Path, by: str) -> dict[str, Any]:
    shelf = ArrayStore(home.path / "builds")
    with restoring(home, file) as job:
        theirs, ours = (database.settings_in(side, schema.settings) for side in (job.backup, job.present))
        if "site" not in theirs:
            raise RefusedError(f"{file} is from before the node joined, so there is nothing to restore.")
        if "site" in ours and ours["secret"] != theirs["secret"]:
            raise RefusedError(
                f"{home.path} holds another node (site {ours['site']}). Restore into an empty --home."
            )
        if not all((job.folder / name).is_dir() for name in shelved_sets(job.backup)):
            raise backup_file.damaged(file)
        if not (kept := job.is_up_to_date()):
            job.take_backup()
        summary = job.finish(by, kept=kept)
        summary |= {"site": theirs["site"], "rolled_back": [], "lost": []}
        for row in job.rows(schema.builds):
            if row["standing"] not in LIVE:
                continue
            _shelve(job.folder, home.path, row)
            if _is_whole(shelf, row):
                continue
            if _roll_back(job, home, row):
                summary["rolled_back"].append(row["study"])
            else:
                _lose(job, row)
                summary["lost"].append(row["study"])
        if (policy := job.folder / backup_file.POLICY).exists() and not (home.path / policy.name).exists():
            files.put_in_place(policy, home.path / policy.name)
        live = [row for row in job.rows(schema.builds) if row["standing"] in LIVE]
        job.present.commit()
        shelf.sweep({row["fingerprint"]: [row[name] for name in SHELVED] for row in live})
        return summary | {"studies": sorted({row["study"] for row in live})}


def _is_whole(shelf: ArrayStore, row: Mapping[Any, Any]) -> bool:
    """True if the build has finished, and its arrays load."""
    if not row["index_name"]:
        return False
    fingerprint = row["fingerprint"]
    try:
        records, model, index = (shelf.get(fingerprint, row[name]) if row[name] else {} for name in SHELVED)
        Index.from_arrays(row["index_name"], Records.from_arrays(records), index)
        if row["model_name"]:
            models.from_arrays(Manifest.read(row["manifest"], fingerprint).study, model)
    except (RefusedError, KeyError, ValueError):
        return False
    return True


def _shelve(unpacked: Path, home: Path, row: Mapping[Any, Any]) -> None:
    """Put in place those of the row's sets that the backup has. A set never changes, so this only repairs."""
    build = Path("builds", row["fingerprint"].hex())
    for name in filter(None, (row[column] for column in SHELVED)):
        if (unpacked / build / name).is_dir():
            (home / build / name).mkdir(mode=0o700, parents=True, exist_ok=True)
            for array in list((unpacked / build / name).iterdir()):
                files.put_in_place(array, home / build / name / array.name)
            for folder in (build, build.parent):
                files.sync_folder(home / folder)


def _roll_back(job: Restoring, home: Home, row: Row) -> bool:
    """Undo the build's refreshes since the backup. False if it had not finished by then."""
    key = {"fingerprint": row["fingerprint"]}
    saved = job.backup.execute(schema.builds.select().filter_by(**key)).mappings().first()
    if not saved or not saved["index_name"]:
        return False
    _shelve(job.folder, home.path, saved)  # before the database names them
    if not _is_whole(ArrayStore(home.path / "builds"), saved):
        return False
    job.present.execute(schema.builds.update().filter_by(**key), {name: saved[name] for name in _RECORDS})
    return True


def _lose(job: Restoring, row: Row) -> None:
    key, lost = {"fingerprint": row["fingerprint"]}, {"standing": "lost", "charged": True}
    job.present.execute(schema.builds.update().filter_by(**key), FORGOTTEN | lost)
    job.present.execute(schema.journal.delete().filter_by(**key))
    job.log("node", "lose build", row["study"], show_fingerprint(row["fingerprint"]))
