"""A site's search of its own records: for its own matches, references, referrals and exact searches.

A search measures the records in the lists whose centres are closest to the patient (an inverted file). How
many lists that takes depends on the data, so each site finds it out by trying some of its own records.
"""

import math
from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray

from kinhash_protocol.packing import spread
from platform_node.maths.cells import Arrays, Floats, Integers
from platform_node.maths.hashing.lists import sort_into_lists
from platform_node.maths.randomness import Stream

_BLOCK = 32  # records that are fetched together. Each list is padded to whole blocks.
_FEW = 4_096  # up to this many records are one list
_FEWEST_PROBES = 16
_WIDE = 1_024  # lists that a trial reads, unless that proves too few
_COPIES = 256  # of one position that a search reads: more than any search asks for
_TRIALS, _TRIAL_K, _TRIAL_RECALL, _TOLERANCE = 256, 10, 0.995, 1.02
_SPARE = 24  # more candidates than were asked for are measured again, since scores lose digits
_ROOM = 2**19  # numbers that a step of a large search holds at once
_FAR = np.float32(1e30)  # the score of padding. BLAS may turn an infinity into NaN.


@dataclass(frozen=True)
class OwnSearch:
    """A position is stored with half its squared length, so that one product ranks it by distance."""

    points: Floats  # blocks by records by (dimensions + 1). The last block is all padding.
    rows: Integers  # blocks by records: the row of the site's cells, or -1 for padding
    centres: Floats  # (dimensions + 1) by lists
    starts: Integers  # each list's first block
    lengths: Integers  # how many of its blocks a search reads
    probes: int  # how many lists a search for ten matches reads

    @classmethod
    def of(cls, positions: Floats, matchable: NDArray[np.bool_]) -> "OwnSearch":
        positions, shuffled = np.asarray(positions, np.float32), _shuffled(np.flatnonzero(matchable))
        lists = sort_into_lists(positions, shuffled) if len(shuffled) > _FEW else [shuffled]
        lengths = np.array([-(-len(members) // _BLOCK) for members in lists])
        starts = np.cumsum(lengths) - lengths
        points = np.zeros(((lengths.sum() + 1) * _BLOCK, positions.shape[1] + 1), np.float32)
        points[:, -1] = _FAR
        rows, centres = np.full(len(points), -1, np.int32), np.empty((len(lists), positions.shape[1]))
        for at in range(len(lists)):
            members, slots = lists[at], slice(starts[at] * _BLOCK, None)
            own = positions.take(members, axis=0)
            centres[at] = np.ones(len(own), np.float32) @ own / max(len(own), 1)
            if len(own) > 4 * _COPIES:
                spare = _spare_copies(own)
                order = spare.argsort(kind="stable")
                own, members, lengths[at] = own[order], members[order], -(-(~spare).sum() // _BLOCK)
            rows[slots][: len(own)], points[slots][: len(own)] = members, _stored(own)
        search = cls(
            points.reshape(-1, _BLOCK, points.shape[1]), rows.reshape(-1, _BLOCK),
            _stored(centres).T.copy(), starts, lengths, len(lists),
        )  # fmt: skip
        if len(lists) <= _FEWEST_PROBES:
            return search
        trials = shuffled[-_TRIALS:]  # the first rows seeded the centres
        for wide in (min(_WIDE, len(lists)), len(lists)):
            probes = replace(search, probes=wide)._probes_needed(positions[trials], trials, lists)
            if 4 * probes < wide or wide == len(lists):
                break
        return replace(search, probes=probes)

    def nearest(self, positions: Floats, k: int, exclude: Integers | None = None) -> tuple[Integers, Floats]:
        """Rows and distances, each patients by k, best first, and padded with -1 and infinity.

        `exclude` has a row for each patient that is never their match, or -1.
        """
        probes = min(math.ceil(self.probes * max(k / (3 * _TRIAL_K), 1) ** 0.5), len(self.starts))
        queries = np.ones((len(positions), len(self.centres)), np.float32)
        np.negative(positions, out=queries[:, :-1])
        rows, distances = np.full((len(queries), k), -1), np.full((len(queries), k), np.inf)
        step = max(_ROOM // (k + _BLOCK + probes * len(self.points) // len(self.starts)), 1)
        for start in range(0, len(queries), step):
            part = slice(start, start + step)
            some = queries[part]
            slots = self._one(some[0], k, probes) if len(some) == 1 else self._many(some, k, probes)
            found = self.rows.take(slots)
            apart = self.points.reshape(-1, len(self.centres)).take(slots, axis=0) + some[:, None]
            squares = np.vecdot(apart[:, :, :-1], apart[:, :, :-1])
            squares[found < 0 if exclude is None else (found < 0) | (found == exclude[part, None])] = np.inf
            order = np.arange(len(some))[:, None], squares.argsort(axis=1, kind="stable")[:, :k]
            width = order[1].shape[1]
            rows[part, :width], distances[part, :width] = found[order], np.sqrt(squares[order])
        rows[distances == np.inf] = -1
        return rows, distances

    def arrays(self) -> Arrays:
        return {field.name: np.atleast_1d(getattr(self, field.name)) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "OwnSearch":
        # Plain views, since NumPy's memmap subclass slows every lookup.
        points, rows, centres, starts, lengths, probes = (np.asarray(arrays[at.name]) for at in fields(cls))
        return cls(points, rows, centres, starts, lengths, probes.item())

    def _one(self, query: Floats, k: int, probes: int) -> Integers:
        """One patient's best candidates, as a row of slots: places in the flattened blocks."""
        lists = _least(query.dot(self.centres), probes)
        blocks = spread(self.starts.take(lists), self.lengths.take(lists))
        best = _least(self.points.take(blocks, axis=0).reshape(-1, len(query)).dot(query), k + _SPARE)
        slots: Integers = blocks.take(best // _BLOCK) * _BLOCK + best % _BLOCK
        return slots[None]

    def _many(self, queries: Floats, k: int, probes: int) -> Integers:
        """Many patients' best candidates. Each list is read once, for all the patients who probe it.

        Only each block's best score is kept, since the k best records lie in the k blocks that score best.
        """
        runs = np.array_split(queries, 1 + 2 * len(queries) * len(self.starts) // _ROOM)
        lists = np.concatenate([_least(some @ self.centres, probes).astype(np.int32) for some in runs])
        lengths = self.lengths[lists]
        ends = lengths.cumsum(axis=1)
        width = max(int(ends[:, -1].max()), 1)
        places = (ends - lengths + width * np.arange(len(queries))[:, None]).ravel()
        scores = np.full((len(queries), width), _FAR)
        blocks = np.full(scores.shape, len(self.points) - 1, np.int32)
        blocks.put(spread(places, lengths.ravel()), spread(self.starts[lists].ravel(), lengths.ravel()))

        pairs = lists.ravel().argsort()
        edges = np.searchsorted(lists.ravel()[pairs], np.arange(len(self.starts) + 1))
        places, patients = places[pairs], pairs // lists.shape[1]
        for at in np.flatnonzero((np.diff(edges) > 0) & (self.lengths > 0)).tolist():
            points = self.points[self.starts[at] :][: self.lengths[at]]
            step, within = max(_ROOM // 2 // points[:, :, 0].size, 1), np.arange(len(points))[:, None]
            for first in range(edges[at], edges[at + 1], step):
                part = slice(first, min(first + step, edges[at + 1]))
                products = points.reshape(-1, points.shape[2]) @ queries.take(patients[part], axis=0).T
                scores.put(places[part] + within, products.reshape(len(points), _BLOCK, -1).min(axis=1))

        blocks = np.take_along_axis(blocks, _least(scores, k + 1), axis=1)
        step, best = max(_ROOM // 2 // (blocks.shape[1] * self.points[0].size), 1), []
        for first in range(0, len(queries), step):
            some = queries[first : first + step]
            points = self.points.take(blocks[first : first + step], axis=0)
            best.append(_least(np.matvec(points.reshape(len(some), -1, some.shape[1]), some), k + _SPARE))
        block, within = np.divmod(np.concatenate(best), _BLOCK)
        slots: Integers = np.take_along_axis(blocks, block, axis=1) * _BLOCK + within
        return slots

    def _probes_needed(self, positions: Floats, trials: Integers, lists: list[Integers]) -> int:
        """How many lists hold nearly all the matches of these records, as this wider search finds them."""
        rows, distances = self.nearest(positions, 3 * _TRIAL_K, trials)
        list_of = np.zeros(int(self.rows.max()) + 1, np.int16)
        for at, members in enumerate(lists):
            list_of[members] = at
        scores = self.centres[-1] - positions @ self.centres[:-1]
        theirs = np.take_along_axis(scores, list_of[rows], axis=1)
        needed = np.array([np.sort(all_).searchsorted(own) for all_, own in zip(scores, theirs, strict=True)])
        # Any record about as close as the last match would do as well.
        needed[distances > _TOLERANCE * distances[:, [_TRIAL_K - 1]]] = len(lists)
        enough = np.quantile(np.sort(needed)[:, :_TRIAL_K], _TRIAL_RECALL)
        return max(math.ceil(enough) + 1, _FEWEST_PROBES)


def scan(
    positions: Floats, matchable: NDArray[np.bool_], position: Floats, k: int
) -> tuple[Integers, Floats]:
    """As `OwnSearch.nearest` for one patient, by measuring every record. Each result is 1 by k."""
    squares = np.empty(len(positions))
    for start in range(0, len(positions), _FEW):
        apart = positions[start : start + _FEW] - position.ravel()
        squares[start : start + _FEW] = np.vecdot(apart, apart)
    shuffled = _shuffled(np.flatnonzero(matchable))
    best = shuffled[np.sort(_least(squares[shuffled], k))]
    best = best[squares[best].argsort(kind="stable")]
    rows, distances = np.full((1, k), -1), np.full((1, k), np.inf)
    rows[0, : len(best)], distances[0, : len(best)] = best, np.sqrt(squares[best])
    return rows, distances


def _shuffled(rows: Integers) -> Integers:
    """Without this, ties would go to the top of a file, which may be sorted by an outcome."""
    keyed: Integers = Stream(bytes(32), "hashing/ties").words(len(rows)) << np.uint64(32) | rows.astype(
        np.uint64
    )
    keyed.sort()
    return keyed.astype(np.uint32).astype(np.int32)


def _spare_copies(positions: Floats) -> NDArray[np.bool_]:
    """Which records only repeat the most usual position. With a few coded columns, that is nearly all."""
    same = (positions == np.median(positions[: _COPIES + 1], axis=0)).all(axis=1)
    spare: NDArray[np.bool_] = same & (same.cumsum() > _COPIES)
    return spare


def _stored(positions: Floats) -> Floats:
    stored: Floats = np.empty((len(positions), positions.shape[1] + 1), np.float32)
    stored[:, :-1], stored[:, -1] = positions, np.vecdot(positions, positions) / 2
    return stored


def _least(scores: Floats, count: int) -> Integers:
    """Where the `count` lowest scores are along the last axis, in no order."""
    if count >= scores.shape[-1]:
        return np.broadcast_to(np.arange(scores.shape[-1]), scores.shape)
    return scores.argpartition(count)[..., :count]
