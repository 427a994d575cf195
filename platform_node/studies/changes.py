"""Decides whether new records may take the place of a build's."""

from kinhash_protocol.errors import RefusedError
from platform_node.maths.cells import Records
from platform_node.records import drift
from platform_node.studies.build import Build


def check_refresh(build: Build, records: Records, *, shorter: bool, changed: bool) -> list[str]:
    """Refuse an export that looks cut short, or in other units or codes, unless that is allowed.

    Returns what the steward should know of the changes that pass.
    """
    before = build.records()
    changes = drift.compare(build.study, before, records)
    if build.serving and (model := build.serving.shared.model):
        changes += drift.compare_with_model(build.study, records, model.means, model.deviations, before)
    stops = [each for each in changes if each.stops and not (shorter if each.kind == "shorter" else changed)]
    if stops:
        options = dict.fromkeys(
            "--allow-shorter" if each.kind == "shorter" else "--allow-changed" for each in stops
        )
        raise RefusedError(
            f"{' '.join(each.text for each in stops[:10])} So the old records keep serving. "
            f"If the export is right, refresh with {' and '.join(options)}."
        )
    return [each.text for each in changes]
