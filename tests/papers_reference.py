"""The PPCP and PDFM algorithms, read loop by loop, for comparison with the paper scheme.

A record is a list of cells: a number, the position of a level, or NaN for a gap.
`planes[y][j]` is the random vector of hash function j in table y.
"""

import math


def vector(study, record):
    """PPCP algorithm 1, lines 1-9: Vec(P). Gaps are 0, and a category is one 0 or 1 for each level."""
    result = []
    for column, cell in zip(study.variables.values(), record, strict=True):
        if column.type == "category":
            result += [column.weight if cell == code else 0.0 for code in range(len(column.levels))]
            continue
        if column.type == "ordinal":
            value, lowest, highest = cell + 1, 1, len(column.levels)
        else:
            value, (lowest, highest) = cell, column.range or (0, 1)
        if math.isnan(cell):
            norm = 0.0
        elif not study.hashing.normalise:
            norm = value
        elif column.better == "higher":
            norm = (value - lowest) / (highest - lowest)  # eq. 1
        else:
            norm = (highest - value) / (highest - lowest)  # eq. 2
        result.append(float(norm * column.weight))
    return result


def bit(vec, plane):
    """PPCP eq. 3 and 4; PDFM algorithm 1."""
    total = 0.0
    for value, v in zip(vec, plane, strict=True):
        total += value * v
    return 1 if total > 0 else 0


def indices(study, planes, records):
    """Algorithm 2 of both papers: for each record, its index H(P) in each table."""
    planes = [[[float(v) for v in plane] for plane in table] for table in planes]
    vectors = [vector(study, record) for record in records]
    return [[tuple(bit(vec, plane) for plane in table) for table in planes] for vec in vectors]


def sim_set(index, all_indices, exclude=None):
    """PPCP eq. 6; PDFM algorithm 3: each record that shares an index, with the number of such tables."""
    similar = {}
    for other, other_index in enumerate(all_indices):
        for ours, theirs in zip(index, other_index, strict=True):
            if ours == theirs and other != exclude:
                similar[other] = similar.get(other, 0) + 1
    return similar


def eq7(similar, values):
    """PPCP eq. 7: the mean of one column over those of the Sim set who have it, or NaN."""
    total, count = 0.0, 0
    for other in similar:
        if not math.isnan(values[other]):
            total += values[other]
            count += 1
    return total / count if count else math.nan
