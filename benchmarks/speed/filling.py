"""From each site's table to every gap filled, beside imputers and a recommender on the pooled table."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from surprise import Dataset, KNNBaseline, Reader

from benchmarks import datasets, peers
from benchmarks.accuracy import Figure, Trial
from benchmarks.speed.stage import Stage, timed


def tables() -> Iterator[Figure]:
    for name in ("nhanes", "cardio"):
        trial = Trial(*datasets.TABLES[name](), seed=11)
        with Stage(trial.sites) as stage:
            seconds = stage.build(trial.study, trial.sites)
            filling, estimates = timed(trial.filled, stage.federation)
        seconds += filling
        yield Figure(f"{name}: build and fill, s", seconds)
        yield Figure(f"{name}: starting five processes, s", stage.start_seconds)
        yield Figure(f"{name}: RMSE", trial.error(estimates))
        for peer, least in (("KNNImputer", 10), ("missForest", 25), ("IterativeImputer", -np.inf)):
            theirs, estimates = timed(peers.impute, peers.IMPUTERS[peer], trial.layout, trial.hidden.shown)
            yield Figure(f"{name}: {peer}, s", theirs)
            yield Figure(f"{name}: {peer} RMSE", trial.error(estimates))
            yield Figure(f"{name}: times as fast as {peer}", theirs / seconds, least=least)


def ratings() -> Iterator[Figure]:
    study, table = datasets.movielens()
    person, item, value = table.columns
    held = np.random.default_rng(11).random(len(table)) < 0.1
    shown, hidden = table[~held], table[held]
    sites = datasets.split(study, shown)

    def ours() -> np.ndarray:
        stage.build(study, sites, epsilon="none")
        filled = pd.concat(site.fill(rounded=False) for site in stage.federation.values())
        rows, columns = (
            labels.get_indexer(hidden[name].astype(str))
            for labels, name in ((filled.index, person), (filled.columns, item))
        )
        return filled.to_numpy()[rows, columns]

    def theirs() -> np.ndarray:
        model = KNNBaseline(sim_options={"name": "pearson_baseline", "user_based": False}, verbose=False)
        model.fit(Dataset.load_from_df(shown, Reader(rating_scale=(1, 5))).build_full_trainset())
        return np.array([model.predict(*cell).est for cell in zip(hidden[person], hidden[item], strict=True)])

    with Stage(sites) as stage:
        runs = [timed(ours)]
    runs.append(timed(theirs))
    own, other = (np.sqrt(np.mean((estimates - hidden[value]) ** 2)) for _, estimates in runs)
    yield Figure("build and predict, s", runs[0][0])
    yield Figure("KNNBaseline, s", runs[1][0])
    yield Figure("KNNBaseline RMSE", other)
    yield Figure("RMSE", own, most=other)
    yield Figure("times as fast as KNNBaseline", runs[1][0] / runs[0][0], least=2)
