"""A finished build as queries use it: its model, its index, what it released, and the site's records."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol.errors import NotFoundError, RefusedError
from kinhash_protocol.manifest import Manifest
from kinhash_protocol.packing import spread
from platform_node.maths import models
from platform_node.maths.budget import shares_of
from platform_node.maths.cells import Arrays, Floats, Integers, Records
from platform_node.maths.features import Features
from platform_node.maths.groups.release import region_bytes, release_groups
from platform_node.maths.hashing.counts import noisy_counts
from platform_node.maths.hashing.estimates import Estimator
from platform_node.maths.hashing.index import Hashed, Indexer
from platform_node.maths.hashing.own_search import OwnSearch
from platform_node.maths.hashing.paper import PaperScheme
from platform_node.maths.hashing.tree import Tree, regions
from platform_node.maths.model import Model
from platform_node.storage.arrays import ArrayStore
from platform_node.storage.builds import BuildRow
from platform_node.studies.keys import BuildKeys


class ReleaseLostError(RefusedError):
    """The node no longer has the noisy counts and groups that it froze, and may not draw others."""


@dataclass(frozen=True)
class Release:
    """All that the site sends by itself beside the model's sums. It is made once, and never again."""

    tree: Tree
    counts: Integers  # noisy, for each bucket
    groups: Arrays  # noisy totals and outcome tallies

    @classmethod
    def make(
        cls,
        manifest: Manifest,
        keys: BuildKeys,
        model: Model,
        records: Records,
        positions: Floats,
        secret: bytes,
    ) -> "Release":
        study, sites, cells = manifest.study, len(manifest.members), records.cells
        tree = Tree.grow(study, model, keys.hashing_key, sites)
        buckets, matchable = tree.buckets(positions), Features(study).matchable(cells)
        counts = noisy_counts(tree, buckets[matchable], study.epsilon, shares_of(study).index, secret)
        return cls(
            tree,
            counts,
            release_groups(study, model, tree, cells, positions, buckets, matchable, sites, secret),
        )

    def arrays(self) -> Arrays:
        return {"counts": self.counts, **_joined(tree=self.tree.arrays(), groups=self.groups)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Release":
        release = cls(Tree.from_arrays(_part(arrays, "tree")), arrays["counts"], _part(arrays, "groups"))
        region_bytes(release.groups, 0)  # a lost array must show now, and not at each query
        return release


@dataclass(frozen=True)
class SharedBuild:
    """What stays the same through every refresh. A build from an earlier protocol has no release."""

    manifest: Manifest
    keys: BuildKeys
    model: Model | None  # the paper scheme has none
    release: Release | None

    @classmethod
    def load(cls, site: str, store: ArrayStore, row: BuildRow) -> "SharedBuild":
        manifest = Manifest.read(row.manifest or b"", row.fingerprint)
        model = (
            models.from_arrays(manifest.study, store.get(row.fingerprint, row.model_name))
            if row.model_name
            else None
        )
        try:
            release = (
                Release.from_arrays(store.get(row.fingerprint, row.release_name))
                if row.release_name
                else None
            )
        except (RefusedError, KeyError):
            raise ReleaseLostError(f"Study {row.study} has lost its frozen counts and groups.") from None
        return cls(manifest, BuildKeys.from_bytes(site, manifest, row.keys or b""), model, release)

    @cached_property
    def features(self) -> Features:
        return Features(self.manifest.study)

    @cached_property
    def paper(self) -> PaperScheme | None:
        study = self.manifest.study
        return PaperScheme(study, self.keys.hashing_key) if study.hashing.scheme == "paper" else None

    @cached_property
    def tokens(self) -> NDArray[np.uint64]:
        """What the coordinator knows each of the tree's buckets by."""
        assert self.release
        return Indexer(self.keys.hashing_key).tokens(0, np.arange(self.release.tree.size))

    @cached_property
    def region_edges(self) -> Integers:
        """The regions that this site's queries name, as edges between buckets."""
        assert self.release
        candidates, sites = self.manifest.study.hashing.candidates, len(self.manifest.members)
        return regions(self.release.tree, self.release.counts, candidates, sites)

    def index(self, records: Records, positions: Floats | None = None) -> Arrays:
        """What the site derives from its records at each refresh. In the tuned scheme none of it leaves."""
        parts: dict[str, Arrays] = {}
        if self.paper:
            parts["hashed"] = self.paper.hash(records.cells).arrays()
        if self.model:
            parts["calibration"] = self.model.calibrate(records.cells)
        if self.model and self.release:
            positions = self.model.embed(records.cells) if positions is None else positions
            search = OwnSearch.of(positions, self.features.matchable(records.cells))
            parts["search"] = search.arrays()
            parts["estimator"] = Estimator.calibrate(self.release.tree, search).arrays()
        return _joined(**parts) | {"id_order": np.argsort(records.ids, kind="stable")}


@dataclass(frozen=True)
class TreeIndex:
    """The tuned scheme's parts, for a build that takes routed queries."""

    model: Model
    release: Release
    search: OwnSearch
    estimator: Estimator

    @property
    def tree(self) -> Tree:
        return self.release.tree


@dataclass(frozen=True)
class PaperIndex:
    """The paper scheme's planes, and the site's exact tables."""

    scheme: PaperScheme
    hashed: Hashed

    def record_ids(self, tokens: NDArray[np.uint64]) -> Integers:
        """The site's own part of a look-up in the merged tables."""
        own, (order, starts) = self.hashed.tokens, self._lookup
        runs = order.take(own.searchsorted(tokens, sorter=order), mode="clip") if len(own) else order
        runs = runs[np.isin(own[runs], tokens)]
        return spread(starts[runs := np.unique(runs)], self.hashed.counts[runs])

    @cached_property
    def _lookup(self) -> tuple[Integers, Integers]:
        return np.argsort(self.hashed.tokens), np.cumsum(
            self.hashed.counts, dtype=np.int64
        ) - self.hashed.counts


@dataclass(frozen=True)
class ServingBuild:
    """A finished build at one refresh. It is never changed, so a query that holds one sees one state."""

    shared: SharedBuild
    name: str  # of its set of arrays
    records: Records
    id_order: Integers
    calibration: Arrays
    index: TreeIndex | PaperIndex | None  # None: a tuned build from an earlier protocol

    @classmethod
    def load(
        cls, site: str, store: ArrayStore, row: BuildRow, shared: SharedBuild | None = None
    ) -> "ServingBuild":
        """`shared` saves loading again what a refresh does not change."""
        records = Records.from_arrays(store.get(row.fingerprint, row.records_name))
        arrays, shared = (
            store.get(row.fingerprint, row.index_name),
            shared or SharedBuild.load(site, store, row),
        )
        index: TreeIndex | PaperIndex | None = None
        if shared.paper:
            index = PaperIndex(shared.paper, Hashed.from_arrays(_part(arrays, "hashed")))
        elif shared.model and (release := shared.release):
            search = OwnSearch.from_arrays(_part(arrays, "search"))
            estimator = Estimator.from_arrays(release.tree, _part(arrays, "estimator"))
            index = TreeIndex(shared.model, release, search, estimator)
        calibration = _part(arrays, "calibration")
        if shared.model and not shared.model.calibration_is_current(calibration):
            calibration = shared.model.calibrate(records.cells)  # an earlier release stored it
        return cls(shared, row.index_name or "", records, arrays["id_order"], calibration, index)

    def rows_of(self, ids: list[str]) -> Integers:
        """The row of each id, which must all be this site's."""
        rows, found = self._look_up(ids)
        if not found.all():
            raise NotFoundError(
                f"This site has no record {ids[found.argmin()][:200]!r}. Ids are text, so leading zeros "
                "count. A new record is found once the study's data has been refreshed."
            )
        return rows

    def absent(self, ids: list[str]) -> set[str]:
        """Those of the ids that are not this site's."""
        return {ids[at] for at in np.flatnonzero(~self._look_up(ids)[1])}

    def _look_up(self, ids: list[str]) -> tuple[Integers, NDArray[np.bool_]]:
        own, wanted = (
            self.records.ids,
            np.array([text.strip().encode(errors="replace") for text in ids], bytes),
        )
        rows: Integers = np.zeros(len(ids), np.intp)
        found = np.zeros(len(ids), bool)
        if len(own):
            # Without the cast, NumPy would copy all our ids to the other width.
            places = own.searchsorted(wanted.astype(own.dtype), sorter=self.id_order)
            rows = self.id_order.take(places, mode="clip")
            found = own.take(rows) == wanted
        return rows, found

    def ids_of(self, rows: Integers) -> list[str | None]:
        """None stands for a row of -1."""
        rows = rows.ravel()
        if not len(self.records):
            return [None] * len(rows)
        ids = self.records.ids.take(rows).tolist()
        return [
            patient.decode() if row >= 0 else None for patient, row in zip(ids, rows.tolist(), strict=True)
        ]


def _joined(**parts: Arrays) -> Arrays:
    return {f"{prefix}.{key}": array for prefix, part in parts.items() for key, array in part.items()}


def _part(arrays: Arrays, name: str) -> Arrays:
    prefix = f"{name}."
    return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}
