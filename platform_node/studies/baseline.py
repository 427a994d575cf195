"""Tells when refreshes have taken a site's records far from those that the build was made from."""

import json
import math

import numpy as np

from platform_node.maths.cells import Floats, Records
from platform_node.studies.serving import SharedBuild

_GROWTH = 1.25  # more records than this many times as many, or as many times fewer
_SHIFT = 0.25  # of a column's mean, in standard deviations, beyond what chance explains


def baseline_of(shared: SharedBuild, records: Records) -> str:
    """What later records are compared with. It never leaves the node."""
    drift: Floats = (
        shared.model.drift(records.cells) if shared.model and shared.manifest.study.columns else np.empty(0)
    )
    return json.dumps({"records": len(records), "drift": [round(float(each), 2) for each in drift]})


def outgrown(shared: SharedBuild, before: str, records: Records) -> str | None:
    """How the records have moved since the `before` baseline, if far enough to want a new build."""
    if shared.paper:  # its index is uploaded anew at each refresh, and it has no model
        return None
    then, now = json.loads(before), json.loads(baseline_of(shared, records))
    fewer, more = sorted([then["records"], now["records"]])
    changes = []
    if more > _GROWTH * fewer + 10:
        changes.append(f"it had {then['records']:,} records at the build and has {now['records']:,} now")
    shifts = np.abs(np.subtract(now["drift"], then["drift"]))
    names = list(shared.manifest.study.columns)
    if moved := [names[at] for at in np.flatnonzero(shifts > _SHIFT + 3 / math.sqrt(fewer + 1))]:
        changes.append(f"the typical {', '.join(moved[:5])} has changed")
    return " and ".join(changes) or None
