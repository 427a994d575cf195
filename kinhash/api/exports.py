"""Reads a site's export and hands the checked records to its node, at approval and at each refresh.

The reading happens in the caller's process, so a huge or broken file never stalls a running node.
"""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from kinhash_protocol.audit_chain import timestamp
from kinhash_protocol.errors import DataError
from kinhash_protocol.study import Study
from kinhash_server.interface.client import Caller
from kinhash_server.storage.files import last_change
from platform_node.records.reading import check_records
from platform_node.records.report import Report
from platform_node.records.sources.opening import find_mapping

if TYPE_CHECKING:
    import pandas as pd

Data: TypeAlias = "str | Path | pd.DataFrame"


@dataclass(frozen=True)
class Export:
    report: Report
    origin: dict[str, str | None]  # what the node keeps, so that a refresh can read it again

    @classmethod
    def read(cls, study: Study, data: Data, mapping: Path | None = None) -> "Export":
        report = check_records(study, data, mapping)
        source, changed = None, time.time()
        if isinstance(data, str | Path):
            source = str(data)
            if "://" not in source and (path := Path(data).absolute()).exists():
                # A file's own date shows when its export job has stopped running.
                source, changed = str(path), min(changed, last_change(path))
        named = str(report.mapping.absolute()) if report.mapping else None
        return cls(report, {"source": source, "mapping": named, "data_at": timestamp(changed)})

    def arguments(self) -> dict[str, Any]:
        return {"arrays": self.report.checked().arrays(), "origin": self.origin}


def study_of(summary: dict[str, Any]) -> Study:
    return Study.from_mapping(summary["definition"], "the manifest")


def refresh(
    node: Caller,
    study: str,
    by: str | None,
    data: "Data | None" = None,
    mapping: Path | None = None,
    *,
    allow_shorter: bool,
    allow_changed: bool = False,
) -> list[tuple[dict[str, Any], Report]]:
    """Refresh the serving build and any amendment. Each is read before any is changed."""
    exports = {}
    for build in node.call("sources", study=study):
        if data is None and not build["source"]:
            raise DataError(
                f"Study {study} was approved with a DataFrame, so pass the new data to refresh it."
            )
        named = mapping or find_mapping(data) or (Path(build["mapping"]) if build["mapping"] else None)
        export = Export.read(study_of(build), build["source"] if data is None else data, named)
        export.report.checked()
        exports[build["fingerprint"]] = export
    fresh = [{"fingerprint": fingerprint, **export.arguments()} for fingerprint, export in exports.items()]
    done = node.call(
        "refresh", by=by, study=study, exports=fresh, allow_shorter=allow_shorter, allow_changed=allow_changed
    )
    return [(state, exports[state["fingerprint"]].report) for state in done]
