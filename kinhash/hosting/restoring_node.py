"""Restores a node.

Invariants:
- No unfinished build goes on. It may have sent sums since the backup, and the same masks over fresh noise
  would let the others take the difference. It is lost, and its whole epsilon counts.
- No row of the ledger, no answer and no end of a build that the home knows of is forgotten.
"""

from pathlib import Path
from typing import Any

from kinhash.homes import Home
from kinhash.hosting import backup_file, database
from kinhash.hosting.backup import SHELVED, shelved_sets
from kinhash.hosting.restoring import Restoring, Row, keyed, restoring
from kinhash_protocol.errors import RefusedError
from kinhash_protocol.manifest import Manifest, show_fingerprint
from platform_node import models, schema
from platform_node.index import Index
from platform_node.maths.cells import Records
from platform_node.shelf import Shelf
from platform_node.studies import _FORGOTTEN, LIVE

_FINISHED = ("built", "serving")


def restore(home: Home, file: Path, by: str) -> dict[str, Any]:
    shelf = Shelf(home.path / "builds")
    with restoring(home, file, schema.metadata) as job:
        theirs, ours = (database.settings_in(side, schema.settings) for side in (job.backup, job.present))
        merged = "site" in ours
        if "site" not in theirs:
            raise RefusedError(f"{file} is from before the node joined, so there is nothing to restore.")
        if merged and ours["secret"] != theirs["secret"]:
            raise RefusedError(
                f"{home.path} holds another node (site {ours['site']}). Restore into an empty --home."
            )
        if not all((job.folder / name).is_dir() for name in shelved_sets(job.backup)):
            raise backup_file.damaged(file)
        settings = ours | theirs if job.merge_logs() or not merged else theirs | ours
        job.replace(schema.settings, ({"name": name, "value": value} for name, value in settings.items()))
        for table in (schema.answers, schema.journal):
            missing = table.insert().prefix_with("OR IGNORE")
            for row in database.rows(job.backup, table):
                job.present.execute(missing, row)
        job.log_restore(by, merged=merged)
        builds, lost = _merge_builds(job, shelf)
        live = [row for row in builds if row["standing"] in LIVE]
        # The arrays are in place before the database names them. A set never changes, so one that is
        # there already is only repaired.
        for row in live:
            _shelve(job.folder, home.path, row)
        if (policy := job.folder / backup_file.POLICY).exists() and not (home.path / policy.name).exists():
            backup_file.put_in_place(policy, home.path / policy.name)
        job.present.commit()
        shelf.sweep({row["fingerprint"]: [row[name] for name in SHELVED] for row in live})
        studies = sorted({row["study"] for row in live})
        return job.summary() | {"site": settings["site"], "merged": merged, "studies": studies, "lost": lost}


def _merge_builds(job: Restoring, shelf: Shelf) -> tuple[list[Row], list[str]]:
    """The ledger from now on, and the studies that have lost a build."""
    theirs, ours = (keyed(side, schema.builds) for side in (job.backup, job.present))
    builds, lost = [], set()
    for key in theirs | ours:
        backed_up, present = theirs.get(key), ours.get(key)
        row = present or theirs[key]
        if backed_up and backed_up["standing"] not in (*LIVE, "lost") and row["standing"] in LIVE:
            row = backed_up  # the home is the older of the two
        if backed_up and backed_up["standing"] in _FINISHED and row["standing"] in (*LIVE, "lost"):
            # The records go back to the backup's, but a steward's later "no" to queries stands.
            later = {"standing": row["standing"]} if row["standing"] == "serving" else {}
            if row["standing"] in LIVE and not row["answers_queries"]:
                later["answers_queries"] = False
            row = backed_up | later
        elif row["standing"] == "approved" or (row["standing"] in _FINISHED and not _is_whole(shelf, row)):
            row = row | _FORGOTTEN | {"standing": "lost", "charged": True}
            lost.add(row["study"])
            job.log("node", "lose build", row["study"], show_fingerprint(row["fingerprint"]))
        if row["standing"] != "built":  # other members may still need a built one's totals
            job.present.execute(schema.journal.delete().filter_by(fingerprint=row["fingerprint"]))
        builds.append(row | {"charged": any(each["charged"] for each in (row, backed_up, present) if each)})
    job.replace(schema.builds, builds)
    return builds, sorted(lost)


def _is_whole(shelf: Shelf, row: Row) -> bool:
    """Whatever made the restore necessary may have hit a build that the backup does not have."""
    fingerprint = row["fingerprint"]
    try:
        records, model, index = (shelf.get(fingerprint, row[name]) if row[name] else {} for name in SHELVED)
        Index.from_arrays(row["index_name"], Records.from_arrays(records), index)
        if row["model_name"]:
            models.from_arrays(Manifest.read(row["manifest"], fingerprint).study, model)
    except (OSError, EOFError, KeyError, ValueError):
        return False
    return True


def _shelve(unpacked: Path, home: Path, row: Row) -> None:
    build = Path("builds", row["fingerprint"].hex())
    for name in filter(None, (row[column] for column in SHELVED)):
        for array in (unpacked / build / name).glob("*.npy"):
            (home / build / name).mkdir(mode=0o700, parents=True, exist_ok=True)
            backup_file.put_in_place(array, home / build / name / array.name)
    for folder in (build, build.parent):
        backup_file.sync_folder(home / folder)
