"""The tools that a user would pick with all the plaintext in one place.

Each imputer takes features (NaN for gaps), works on standardised columns and answers in the original units.
"""

import hashlib
import os
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import sklearn
from sklearn.cluster import KMeans
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from platform_node.maths.features import Features

CACHE = Path(os.environ.get("KINHASH_PEER_CACHE", Path.home() / ".cache" / "kinhash-peers"))
_KNN_RECORDS = 4_000


def knn(features: np.ndarray, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
    """KNNImputer with k = 20. It takes time by the square of the records, so `rows` can name a sample."""
    scaler = StandardScaler().fit(features)
    standard = scaler.transform(features)
    imputer = KNNImputer(n_neighbors=20, keep_empty_features=True).fit(standard)
    return scaler.inverse_transform(imputer.transform(standard[rows]))


def iterative(features: np.ndarray, seed: int = 0, **settings: object) -> np.ndarray:
    """IterativeImputer with its defaults."""
    scaler = StandardScaler().fit(features)
    imputer = IterativeImputer(random_state=seed, keep_empty_features=True, **settings)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return scaler.inverse_transform(imputer.fit_transform(scaler.transform(features)))


def miss_forest(features: np.ndarray, seed: int = 0) -> np.ndarray:
    forest = RandomForestRegressor(100, max_features="sqrt", min_samples_leaf=5, n_jobs=-1, random_state=seed)
    return iterative(features, seed, estimator=forest, max_iter=3)


def boosted_trees(features: np.ndarray, seed: int = 0) -> np.ndarray:
    """A gradient-boosted model with its defaults for each feature. It takes the others' gaps as they are."""
    filled, known = features.copy(), ~np.isnan(features)
    for at, gaps in enumerate(~known.T):
        if gaps.any():
            # A feature that is missing whenever this one is, such as another level of it, could only mislead.
            rest = features[:, known[gaps].any(axis=0) & known[~gaps].any(axis=0)]
            model = HistGradientBoostingRegressor(random_state=seed).fit(rest[~gaps], features[~gaps, at])
            filled[gaps, at] = model.predict(rest[gaps])
    return filled


def mice_forest(features: np.ndarray, seed: int = 0) -> np.ndarray:
    """miceforest in three rounds. Mean matching is off, so that it gives best guesses and not draws."""
    from miceforest import ImputationKernel  # only here: the tests use the other peers without it

    table = pd.DataFrame(features).add_prefix("x")
    with warnings.catch_warnings(action="ignore"):
        kernel = ImputationKernel(table, mean_match_candidates=0, random_state=seed)
        kernel.mice(3)
        return kernel.complete_data().to_numpy()


IMPUTERS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "KNNImputer": knn,
    "IterativeImputer": iterative,
    "missForest": miss_forest,
    "miceforest": mice_forest,
    "boosted trees": boosted_trees,
}


def impute(imputer: Callable[[np.ndarray], np.ndarray], layout: Features, cells: np.ndarray) -> np.ndarray:
    """A peer's estimate of every feature.

    The peer is not shown a category's first level. It follows from the others, which are missing at the same
    time, so a peer that leant on it would do needlessly badly.
    """
    first = [layout.starts[at] for at, column in enumerate(layout.columns) if column.type == "category"]
    shown = np.setdiff1d(np.arange(layout.width), first)
    answers = imputer(layout.encode_dense(cells)[:, shown])
    estimates = np.zeros((len(answers), layout.width))
    estimates[:, shown] = answers
    estimates[:, first] = (
        1 - np.add.reduceat(estimates, layout.starts[:-1], axis=1)[:, layout.column_of[first]]
    )
    return estimates


def remembered(name: str, layout: Features, cells: np.ndarray) -> np.ndarray:
    """`impute` by one of IMPUTERS, computed once for each table, since the largest take minutes.

    KNNImputer searches all records, but fills an even sample of a large table and leaves the rest NaN.
    """
    digest = hashlib.sha256(layout.encode_dense(cells).tobytes() + layout.starts.tobytes()).hexdigest()
    path = CACHE / f"{name}-{sklearn.__version__}-{digest[:16]}.npy"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        imputer, rows = IMPUTERS[name], slice(None)
        if imputer is knn:
            rows = slice(None, None, -(-len(cells) // _KNN_RECORDS))
            imputer = partial(knn, rows=rows)
        estimates = np.full((len(cells), layout.width), np.nan)
        estimates[rows] = impute(imputer, layout, cells)
        np.save(unfinished := path.with_suffix(".unfinished.npy"), estimates)
        unfinished.replace(path)
    return np.load(path)


def logistic(features: np.ndarray, target: int) -> np.ndarray:
    """Each record's probability of a 0-or-1 feature, learnt from those that have it."""
    known, rest = ~np.isnan(features[:, target]), np.delete(features, target, axis=1)
    model = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler(), LogisticRegression())
    return model.fit(rest[known], features[known, target]).predict_proba(rest)[:, 1]


def calibration_slope(outcomes: np.ndarray, chances: np.ndarray) -> float:
    """Of a logistic regression on the log odds. It is below 1 where risks are too extreme."""
    logits = np.log(chances / (1 - chances))[:, None]
    return float(LogisticRegression(C=1e6).fit(logits, outcomes).coef_[0, 0])


def k_means(points: np.ndarray, k: int = 5, seed: int = 0) -> np.ndarray:
    """Each point's cluster: the best of ten runs."""
    return KMeans(k, n_init=10, random_state=seed).fit_predict(points)


def within_variance(points: np.ndarray, labels: np.ndarray) -> float:
    """The mean squared distance of a point from the mean of its cluster."""
    groups = (points[labels == label] for label in np.unique(labels))
    return float(
        sum(len(group) * group.var(axis=0, dtype=np.float64).sum() for group in groups) / len(points)
    )
