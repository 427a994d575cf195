"""What a site freezes at a build: noisy totals of its groups, and noisy tallies of its bands.

Invariants:
- A record is in one group and one band, which its own values decide. It moves each of the three blocks
  (totals, profiles, tallies) by at most 1, so with the plan's noise they cost the shares of groups and
  outcomes exactly.
- Every entry gets noise, empty or not, and no shape or error depends on the records.
- The same records and secret give the same bytes, in whatever order the records come.
"""

import hashlib
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol.study import Study
from platform_node.maths.cells import Arrays, Cells, Floats, Integers, dense
from platform_node.maths.columns.layout import blocks
from platform_node.maths.groups.plan import ENTRY, Plan
from platform_node.maths.groups.totals import applying
from platform_node.maths.hashing.tree import Tree
from platform_node.maths.model import Model
from platform_node.maths.randomness import Stream

_STEPS = 2.0**24  # a record's terms are cut to whole steps, so that sums are exact
_GRID = 256  # released numbers are rounded to about this many steps to a standard deviation of the noise


def release_groups(
    study: Study, model: Model, tree: Tree, cells: Cells, positions: Floats, buckets: Integers,
    matchable: NDArray[np.bool_], sites: int, secret: bytes,
) -> Arrays:  # fmt: skip
    """A site's release for one build. `secret` is the site's own, and is used for this build alone."""
    plan = Plan(study, model, tree, sites)
    totals, profiles, tallies = exact_sums(plan, cells, positions, buckets, matchable)
    bands = np.concatenate(
        [
            _with_noise(profiles, plan.profile_noise, secret, "profiles"),
            _with_noise(tallies, plan.tally_noise, secret, "tallies"),
        ],
        axis=2,
    )
    groups = _with_noise(totals, plan.group_noise, secret, "totals")
    return {
        "parts": np.hstack([groups.reshape(plan.areas, -1), bands.reshape(plan.areas, -1)]),
        "regions_per_part": np.array([plan.area_size // tree.region_size]),
    }


def region_bytes(released: Arrays, region: int) -> bytes:
    """What a site sends for one smallest region."""
    part: bytes = released["parts"][region // int(released["regions_per_part"][0])].tobytes()
    return part


def regions_sharing(released: Arrays, region: int) -> range:
    """The smallest regions that have the same part as this one: those of its area."""
    count = int(released["regions_per_part"][0])
    return range(region - region % count, region - region % count + count)


def exact_sums(
    plan: Plan, cells: Cells, positions: Floats, buckets: Integers, matchable: NDArray[np.bool_]
) -> tuple[Floats, Floats, Floats]:
    """The three blocks before noise, each as areas by groups or bands by entries. These stay at the site."""
    totals = np.zeros((plan.areas, plan.groups, plan.totals.width))
    profiles = np.zeros((plan.areas, plan.bands, plan.band_width - plan.tallies.width))
    tallies = np.zeros((plan.areas, plan.bands, plan.tallies.width))
    rows = np.flatnonzero(matchable)
    rows = rows[_order(buckets[rows] // plan.area_size)]
    starts = np.searchsorted(buckets[rows], plan.area_size * np.arange(1, plan.areas))
    for area, own in enumerate(np.split(rows, starts)):
        groups = buckets[own] % plan.area_size // plan.group_size
        expected = plan.expected(plan.group_centres(area), plan.totals)
        _add(totals[area], own, groups, cells, plan.totals.terms, expected)
        if plan.bands:
            cut = plan.bands_of(area)
            bands, expected = cut.of(positions[own]), plan.expected(cut.centres, plan.profile)
            _add(profiles[area], own, bands, cells, plan.profile.terms, expected)
            _add(
                tallies[area], own, bands, cells,
                lambda part, _: plan.tallies.terms(applying(plan.features, dense(part))), expected[:, :0],
            )  # fmt: skip
    return totals / _STEPS, profiles / _STEPS, tallies / _STEPS


def _add(
    sums: Floats, rows: Integers, groups: Integers, cells: Cells,
    terms_of: Callable[[Cells, Floats], Floats], expected: Floats,
) -> None:  # fmt: skip
    """Add each of these records' terms to its group's row of `sums`, in steps."""
    order = _order(groups)
    for block in blocks(len(order), 4 * sums.shape[1]):
        own = groups[order[block]]
        terms = terms_of(cells[rows[order[block]]], expected[own])
        terms *= _STEPS
        np.trunc(terms, out=terms)  # towards zero, so that no term grows
        firsts = np.flatnonzero(np.diff(own, prepend=-1))
        sums[own[firsts]] += np.add.reduceat(terms, firsts)


def _order(labels: Integers) -> Integers:
    """NumPy sorts short integers in linear time."""
    return np.argsort(labels.astype(np.uint16), kind="stable")


def _with_noise(sums: Floats, noise: float, secret: bytes, name: str) -> Floats:
    """The noise follows from the values too, so other values never meet the same noise."""
    if not noise:
        return sums.astype(ENTRY)
    stream = Stream(secret, f"groups/{name}/{hashlib.sha256(sums.tobytes()).hexdigest()}")
    step = 2.0 ** math.frexp(noise / _GRID)[1]
    released = np.empty(sums.shape, ENTRY)
    for own, exact in zip(released, sums, strict=True):
        # Adding 0 turns -0 into 0, whose sign would say something finer than the grid.
        own[:] = np.rint((exact + noise * stream.normal(*exact.shape)) / step) * step + 0.0
    return released
