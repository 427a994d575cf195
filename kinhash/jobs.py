"""The process that does one job of a node's pages. `kinhash.hosting.working` starts it.

The node has checked the caller's role, and every path.
"""

import json
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kinhash.hosting.client import Client
from kinhash.hosting.homes import Home
from kinhash_protocol import errors

_COLUMNS_SHOWN = 60


@dataclass(frozen=True)
class Work:
    """An order, with a method for each kind. Each imports only what it needs."""

    node: Client
    study: str
    by: str
    folder: Path
    tell: Callable[[dict[str, Any]], None]

    def check(self, fingerprint: str, data: str, mapping: str | None) -> dict[str, Any]:
        self._at("Reading and checking the export", 1, 2)
        revision, read = self._read(fingerprint, data, mapping)
        return {"fingerprint": revision["fingerprint"], **_summary(read.report)}

    def approve(
        self, fingerprint: str, answers_queries: bool | None, data: str, mapping: str | None
    ) -> dict[str, Any]:
        self._at("Reading the export", 1, 3)
        _, read = self._read(fingerprint, data, mapping)
        self._at("Storing the records and approving", 2, 3)
        state = self._ask(
            "approve", fingerprint=fingerprint, answers_queries=answers_queries, **read.arguments()
        )
        return {"state": state["state"], **_summary(read.report)}

    def refresh(self, data: str, mapping: str | None, **allowed: bool) -> dict[str, Any]:
        self._at("Reading the export and swapping the records", 1, 2)
        from kinhash.api import exports

        done = exports.refresh(self.node, self.study, self.by, data, _path(mapping), **allowed)
        notes = dict.fromkeys(note for state, _ in done for note in state["notes"])
        return {"notes": list(notes), **_summary(done[0][1])}

    def fill(self, format: str, flags: bool, **options: Any) -> dict[str, Any]:
        self._at("Filling the gaps", 1, 3)
        result = self._ask("fill", **options)
        self._at("Writing the file", 2, 3)
        from kinhash.api import frames

        table = frames.filled(result, rounded=True, flags=flags)
        self._write(table, f"filled.{format}")
        return {"records": len(table), "filled_cells": table.attrs["filled_cells"], "notes": result["notes"]}

    def draw(self, draws: int, format: str, **options: Any) -> dict[str, Any]:
        self._at(f"Making {draws} draws", 1, 3)
        result = self._ask("draw", draws=draws, **options)
        self._at("Writing the file", 2, 3)
        from kinhash.api import frames

        table = frames.long_form(result, flags=False)
        self._write(table, f"draws.{format}")
        counts = {"records": len(result["arrays"]["ids"]), "filled_cells": table.attrs["filled_cells"]}
        return {**counts, "draws": draws, "notes": result["notes"]}

    def cluster(self, k: int, format: str) -> dict[str, Any]:
        self._at("Clustering", 1, 3)
        result = self._ask("cluster", k=k, fit_by_k=True)
        self._at("Writing the report and the tables", 2, 3)
        from kinhash.api import frames
        from kinhash.reports.clusters import cluster_report
        from kinhash.reports.pages import write_page
        from kinhash.reports.traits import Traits
        from platform_node.wording.words import title

        clusters = frames.clusters(result)
        write_page(cluster_report(clusters), self.folder / f"{self.study}-clusters-report.html")
        self._write(clusters.table, f"clusters-profiles.{format}")
        self._write(clusters.members.to_frame(), f"clusters-members.{format}")
        if not len(clusters.profiles):
            return {"sizes": [], **clusters.attrs}
        traits, own = Traits(clusters), clusters.members.value_counts()
        columns = list(clusters.study.variables.items())
        return {
            "sizes": [round(size) for size in traits.sizes],
            "own": [int(own.get(number, 0)) for number in clusters.profiles.index],
            "typical": [
                (title(clusters.study, name), column.unit, traits.typical(at))
                for at, (name, column) in enumerate(columns[:_COLUMNS_SHOWN])
            ],
            "columns": len(columns),
            **clusters.attrs,
        }

    def _read(self, fingerprint: str, data: str, mapping: str | None) -> tuple[dict[str, Any], Any]:
        from kinhash.api.exports import Export, study_of

        revision = self._ask("review", fingerprint=fingerprint)
        return revision, Export.read(study_of(revision), data, _path(mapping))

    def _write(self, table: Any, ending: str) -> None:
        from kinhash.api.output import write_table

        write_table(table, self.folder / f"{self.study}-{ending}")

    def _ask(self, call: str, **arguments: Any) -> Any:
        return self.node.call(call, by=self.by, study=self.study, **arguments)

    def _at(self, stage: str, step: int, steps: int) -> None:
        self.tell({"stage": stage, "step": step, "steps": steps})


def _path(name: str | None) -> Path | None:
    return Path(name) if name else None


def _summary(report: Any) -> dict[str, Any]:
    return {
        "records": report.count,
        "coverage": [vars(column) for column in report.coverage[:_COLUMNS_SHOWN]],
        "columns": len(report.coverage),
        "problems": list(map(str, report.problems)),
        "warnings": list(map(str, report.warnings)),
    }


def main() -> None:
    order, output = json.loads(sys.stdin.readline()), sys.stdout
    sys.stdout = sys.stderr  # a library's stray line must not pass for ours

    def watch_parent() -> None:
        os.read(0, 1)
        os._exit(1)

    def tell(line: dict[str, Any]) -> None:
        print(json.dumps(line), file=output, flush=True)

    threading.Thread(target=watch_parent, daemon=True).start()
    node = Client(Home(Path(sys.argv[1]), "node"))
    work = Work(node, order["study"], order["by"], Path(order["folder"]), tell)
    try:
        tell({"result": getattr(work, order["kind"])(**order["arguments"])})
    except errors.KinhashError as error:
        tell({"error": errors.public_name(error), "message": str(error)})
    except Exception as error:
        tell({"fault": errors.describe_fault(error)})


if __name__ == "__main__":
    main()
