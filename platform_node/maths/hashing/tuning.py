"""The tuned scheme's settings, from the study and the model's size. Exact, so that every site agrees."""

import math
from dataclasses import dataclass

from kinhash_protocol import limits
from kinhash_protocol.study import Study

COARSE_BITS = 5  # of the last table, all of whose buckets every query probes
_STRIPES = (0.5, 0.875, 1.5, 2.25, 3.5)  # each suits clusters whose deviation is about a tenth of it


@dataclass(frozen=True)
class Tuning:
    scale: float  # what the embedding is divided by, so that only the ratios of weights matter
    bits: int
    probes: int  # of the plane tables
    everyone: bool  # every record can be a candidate, so the last table is enough
    stripes: tuple[float, ...]  # the width in each stripe table
    width: float  # of the sketch's stripes

    @classmethod
    def of(cls, study: Study, population: float, dimensions: int) -> "Tuning":
        hashing, records = study.hashing, max(int(population), 10)
        weights = [column.weight for column in study.columns.values() if column.weight] or [1.0]
        spacing = _spacing(records, dimensions)
        probes = max(12 * dimensions * hashing.candidates // 16_000, 64)
        striped = hashing.table_count // 3 if records > 3 * hashing.candidates else 0
        return cls(
            scale=math.sqrt(math.fsum(weight * weight for weight in weights) / len(weights)),
            bits=hashing.bits or _bits(records, dimensions),
            probes=min(probes, limits.PROBES // 2),
            everyone=records <= hashing.candidates,
            stripes=_STRIPES[-striped:] if striped else (),
            # Wide enough for a neighbour to stay within a stripe, and in few dimensions for an outlier's too.
            width=max((4.25 + dimensions / 64) * spacing, min(32 * spacing, 1.5), 0.5),
        )


def _bits(records: int, dimensions: int) -> int:
    """The fewest planes that cut the space into a region for every 16 records."""
    for bits in range(COARSE_BITS, 32):
        if 16 * sum(math.comb(bits, size) for size in range(dimensions + 1)) >= records:
            return bits
    return 32


def _spacing(records: int, dimensions: int) -> float:
    """(10 / records) ** (1 / dimensions), rounded up to 256ths.

    In normal data, a projection of the way to a record's tenth neighbour is about 1.2 times this.
    """
    return next(part for part in range(1, 257) if records * part**dimensions >= 10 * 256**dimensions) / 256
