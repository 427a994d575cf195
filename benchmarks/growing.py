"""Large tables grown from the adults of NHANES, for benchmarks at sizes that no public table reaches.

Uniform noise has no neighbours, and near-copies would be too easy to find. So each record is a real one,
blended on the scale of normal scores with noise that has the table's own correlations, and then mapped back.
Columns keep their distributions and levels, and a record's neighbours mostly stem from other people.
"""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import ndtr, ndtri

from benchmarks.datasets import BOOLEAN, FOLDER, number, ordinal
from kinhash_protocol.study import Study

COLUMNS = {
    "Age": number(18, 100), "Weight": number(2, 250), "Height": number(70, 220), "BPSysAve": number(60, 250),
    "BPDiaAve": number(0, 150), "Pulse": number(30, 200), "TotChol": number(1, 15), "Gender": BOOLEAN,
    "BMI": number(10, 90), "DirectChol": number(0, 5), "Poverty": number(0, 5), "Diabetes": BOOLEAN,
    "HealthGen": ordinal("Poor", "Fair", "Good", "Vgood", "Excellent"), "SleepHrsNight": number(1, 14),
    "DaysPhysHlthBad": number(0, 30), "DaysMentHlthBad": number(0, 30), "PhysActive": BOOLEAN,
    "Smoke100": BOOLEAN, "SleepTrouble": BOOLEAN, "UrineVol1": number(0, 600), "HomeRooms": number(1, 13),
    "Education": ordinal("8th Grade", "9 - 11th Grade", "High School", "Some College", "College Grad"),
    "HHIncomeMid": number(0, 100_000), "Alcohol12PlusYr": BOOLEAN,
}  # fmt: skip
NOISE = 0.7  # of a grown record's standard deviation; the rest is its real record's
_BLOCK = 16_384
_SCORES = np.linspace(-5, 5, 4_001)


def grown(records: int, columns: int = 24, seed: int = 0) -> tuple[Study, pd.DataFrame]:
    """A table with no gaps. Past 24 columns, they repeat under new names, grown from other people."""
    random = np.random.default_rng(seed)
    real = _real()
    kinds, table = {}, {"id": _ids(records)}
    for first in range(0, columns, len(COLUMNS)):
        names = list(COLUMNS)[: columns - first]
        for name, values in zip(names, _grow(real[names].to_numpy(), records, random), strict=True):
            heading = f"{name}_{first // len(COLUMNS) + 1}" if first else name
            kinds[heading] = COLUMNS[name]
            if levels := COLUMNS[name].get("levels"):
                table[heading] = pd.Categorical.from_codes(values.astype(np.int8), levels)
            else:
                table[heading] = values.astype(np.int8) if COLUMNS[name] is BOOLEAN else values
    study = Study.from_mapping({"name": "grown", "id": "id", "columns": kinds}, "grown")
    return study, pd.DataFrame(table, copy=False)


def _ids(records: int) -> pd.Series:
    return pc.binary_join_element_wise("p", pa.array(np.arange(records)).cast("string"), "").to_pandas()


def _real() -> pd.DataFrame:
    """The complete records, as numbers."""
    table = pd.read_csv(FOLDER / "nhanes.csv.gz", usecols=list(COLUMNS)).dropna()
    for name, kind in COLUMNS.items():
        if "range" not in kind:
            levels = kind.get("levels") or sorted(table[name].unique())
            table[name] = table[name].map(levels.index)
    return table.astype(np.float64)


def _grow(real: np.ndarray, records: int, random: np.random.Generator) -> np.ndarray:
    """Columns by records."""
    ranks = np.lexsort((random.random(real.shape), real), axis=0).argsort(axis=0)
    scores = ndtri((ranks + 0.5) / len(real)).astype(np.float32)
    mixing = NOISE * np.linalg.cholesky(scores.T @ scores / len(real))
    quantiles = np.quantile(real, ndtr(_SCORES), axis=0, method="nearest").T.copy()
    values = np.empty((real.shape[1], records))
    for start in range(0, records, _BLOCK):
        size = min(_BLOCK, records - start)
        blend = mixing @ random.standard_normal((real.shape[1], size), np.float32)
        blend += (1 - NOISE**2) ** 0.5 * scores[random.integers(len(real), size=size)].T
        places = ((blend - _SCORES[0]) / (_SCORES[1] - _SCORES[0])).astype(np.intp)
        for column, (quantile, place) in enumerate(zip(quantiles, places, strict=True)):
            quantile.take(place, mode="clip", out=values[column, start : start + size])
    return values
