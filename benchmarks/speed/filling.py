"""From each site's table to every gap filled, beside imputers and a recommender on the pooled table."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from surprise import Dataset, KNNBaseline, Reader

from benchmarks import datasets, peers
from benchmarks.accuracy import Figure, Trial
from benchmarks.speed.stage import Stage, milliseconds, timed


def tables() -> Iterator[Figure]:
    for name in ("nhanes", "laboratory", "cardio"):
        trial = Trial(*(datasets.TABLES | datasets.OTHERS)[name](), seed=11)
        with Stage(trial.sites) as stage:
            seconds = stage.build(trial.study, trial.sites)
            filling, estimates = timed(trial.filled, stage.federation)
        seconds += filling
        yield Figure(f"{name}: build and fill, s", seconds)
        yield Figure(f"{name}: starting five processes, s", stage.start_seconds)
        runs = []
        for peer in ("boosted trees", "miceforest"):
            theirs, found = timed(peers.impute, peers.IMPUTERS[peer], trial.layout, trial.hidden.shown)
            runs.append((theirs, trial.error(found)))
            yield Figure(f"{name}: {peer}, s", theirs)
            yield Figure(f"{name}: {peer} RMSE", runs[-1][1])
        theirs, error = min(runs)
        yield Figure(f"{name}: RMSE", trial.error(estimates), most=error)
        yield Figure(f"{name}: times as fast as the faster peer", theirs / seconds, least=2)


def newcomers() -> Iterator[Figure]:
    """`predict` through the Python API, with the neighbours' evidence, for 100,000 patients in one call."""
    for name, (study, table) in ("stroke", datasets.stroke()), ("nhanes", datasets.nhanes()):
        sites = datasets.split(study, table)
        baseline = [heading for heading, column in study.columns.items() if column.role != "outcome"]
        patients = table[baseline].sample(100_000, replace=True, random_state=0, ignore_index=True)
        with Stage(sites) as stage:
            stage.build(study, sites)
            site = stage.federation[min(sites)]
            site.predict(patients[:100])  # the other sites' groups are fetched once
            seconds, answers = timed(site.predict, patients)
            each = [record.dropna().to_dict() for _, record in patients[:200].iterrows()]
            times = milliseconds(site.predict, each)[0]
        yield Figure(f"{name}: estimates a patient", len(answers) / len(patients))
        yield Figure(f"{name}: patients a second", len(patients) / seconds, least=50_000)
        yield Figure(f"{name}: one patient p50, ms", np.median(times))


def levels() -> Iterator[Figure]:
    """A node's peak memory as it builds and fills 150,000 records, with and without a wide category."""
    study, table = datasets.laboratory(150_000)
    random, wards = np.random.default_rng(1), [f"ward{number}" for number in range(200)]
    table = table.assign(ward=random.choice(wards, len(table)))
    table = table.mask(random.random(table.shape) < 0.1).assign(id=table["id"])
    wider = study.changed(columns=study.as_mapping()["columns"] | {"ward": datasets.category(*wards)})
    peaks = []
    for label, own in ("without", study), ("with", wider):
        sites = {"site1": table[["id", *own.columns]], "site2": table[["id", *own.columns]][:5_000]}
        with Stage(sites) as stage:
            yield Figure(f"{label} 200 levels: build, s", stage.build(own, sites))
            yield Figure(f"{label} 200 levels: fill, s", timed(stage.federation["site1"].fill)[0])
            peaks.append(stage.memory("VmHWM")["site1"] / 1e6)
        yield Figure(f"{label} 200 levels: node's peak, MB", peaks[-1])
    yield Figure("peak with over peak without", peaks[1] / peaks[0], most=1.5)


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
