"""The tuned scheme's settings, from the study and the model's size. Exact, so that every site agrees."""

import math
from dataclasses import dataclass

from kinhash_protocol import limits
from kinhash_protocol.study import Study

COARSE_BITS = 5  # of the last table, all of whose buckets every query probes


@dataclass(frozen=True)
class Tuning:
    scale: float  # what the embedding is divided by, so that only the ratios of weights matter
    bits: int
    probes: int  # beside the last table's; none where every record can be a candidate
    wide: float  # the widths of the sketch's stripes
    narrow: float

    @classmethod
    def of(cls, study: Study, population: float, dimensions: int) -> "Tuning":
        hashing, records = study.hashing, max(int(population), 10)
        weights = [column.weight for column in study.columns.values() if column.weight] or [1.0]
        spacing = _spacing(records, dimensions)
        wide = max(4.5 * spacing, 1.5)
        probes = max(12 * dimensions * hashing.candidates // 16_000, 64)
        everyone = records <= hashing.candidates and hashing.table_count > 1
        return cls(
            scale=math.sqrt(math.fsum(weight * weight for weight in weights) / len(weights)),
            bits=hashing.bits or _bits(records, dimensions),
            probes=0 if everyone else min(probes, limits.PROBES - 2**COARSE_BITS),
            wide=wide,
            narrow=min(max(6 * spacing, wide / 32), wide / 4),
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
