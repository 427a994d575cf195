"""Arithmetic on the site's own records and the build. It asks nobody and costs no privacy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol import limits
from kinhash_protocol.errors import RefusedError
from platform_node.maths import frozen_groups
from platform_node.maths.cells import Arrays, Floats, dense
from platform_node.maths.clusters import group
from platform_node.maths.model import Model
from platform_node.studies.build import Ready

_BLOCK_CELLS = 2_000_000


def fill(ready: Ready, columns: list[int], *, rounded: bool) -> Arrays:
    """The chosen columns with gaps filled: as cells, or, if not `rounded`, as expected features."""
    features, model, records = ready.shared.features, ready.shared.model, ready.index.records
    kept = (
        np.array(columns) if rounded else np.concatenate([np.r_[features.span(column)] for column in columns])
    )
    if len(records) * len(kept) > limits.FILL_CELLS:
        raise RefusedError(f"The filled table would pass {limits.FILL_CELLS:,} cells. Name fewer columns.")
    values, flags = np.empty((len(records), len(kept))), np.empty((len(records), len(columns)), bool)
    sim_sets = None
    step = _BLOCK_CELLS // features.width
    for start in range(0, len(records), step):
        rows = slice(start, start + step)
        block = records.cells[rows]
        cells = dense(block)
        gaps = np.isnan(cells)
        gaps &= features.applicable(cells) & ~gaps.all(axis=1, keepdims=True)
        if model:
            expected = model.estimate(block, ready.index.calibration)
        else:
            sim_sets = sim_sets or frozen_groups.SimSetMeans(ready.index.hashed, features, records.cells)
            expected = sim_sets.estimate(np.arange(start, start + len(cells)))
        if rounded:
            values[rows] = np.where(gaps, features.decode(expected), cells)[:, kept]
        else:
            values[rows] = np.where(gaps[:, features.column_of], expected, features.encode_dense(cells))[
                :, kept
            ]
        flags[rows] = (gaps & ~np.isnan(expected[:, features.starts[:-1]]))[:, columns]
    return {"ids": records.ids, "values": values, "filled": flags}


def cluster(ready: Ready, model: Model, k: int, *, fit_by_k: bool) -> Arrays:
    records, smallest = ready.index.records, ready.manifest.study.privacy.min_group
    clustering = group(model.cluster_cells, k, smallest)
    members = np.empty(len(records), np.int32)
    for start in range(0, len(records), 50_000):
        block = records.cells[start : start + 50_000]
        found = clustering.assign(model.embed(block))
        members[start : start + 50_000] = np.where(ready.shared.features.matchable(block), found, -1)
    fits = [group(model.cluster_cells, count, smallest) for count in range(1, max(k, 10) + 1) if fit_by_k]
    explained = {len(fit.sizes): fit.explained for fit in reversed(fits) if len(fit.sizes)}
    return {
        "ids": records.ids,
        "members": members,
        "sizes": clustering.sizes,
        "profiles": clustering.profiles,
        "means": model.means,
        "deviations": model.deviations,
        "fit": np.array(sorted(explained.items())).reshape(-1, 2),
    }


def bucket_clusters(ready: Ready, buckets: NDArray[Any], profiles: Floats) -> Arrays:
    """The paper scheme's clusters: the first table's largest buckets. Records outside them have none."""
    hashed, records = ready.index.hashed, ready.index.records
    members = np.full(len(records), -1, np.int32)
    ends = np.cumsum(hashed.counts)
    for number, token in enumerate(buckets["token"]):
        for run in np.flatnonzero(hashed.tokens == token):
            members[hashed.rows[ends[run] - hashed.counts[run] : ends[run]]] = number
    return {
        "ids": records.ids,
        "members": members,
        "sizes": buckets["count"].astype(float),
        "profiles": profiles,
    }
