"""A member site: it has the model and the planes, and sees the sketch of each patient asked about."""

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks import datasets
from benchmarks.curious.stage import Stage, r_squared, staged
from kinhash_protocol.study import Study
from platform_node.studies.build import Ready


def membership(study: Study, table: pd.DataFrame, builds: int, tenths: int) -> float:
    """The AUC of telling people who were in a build, at other sites, from people who were not.

    A model fits its own people slightly better. Each person's error under the model is set against their
    error under a model of all that the member knows, so that being an unusual person does not count.
    `tenths` of the table are in the build, two are the outsiders, and any others are a public sample.
    """
    scores, inside = [], []
    for seed in range(builds):
        tenth = np.random.default_rng(seed).permutation(len(table)) % 10
        members, outsiders, public = (
            table[tenth < tenths],
            table[tenth >= 8],
            table[(tenth >= tenths) & (tenth < 8)],
        )
        known = pd.concat([public, datasets.split(study, members)["site1"]])
        exact = study.changed(privacy={"epsilon": "none"})
        with staged(study, members, known) as stage, staged(exact, known, known) as reference:
            others = np.vstack([stage.cells(site) for site in stage.federation if site != "site1"])
            for cells, label in ((others, 1), (datasets.cells_of(study, outsiders), 0)):
                scores.append(_error(reference.ready("site1"), cells) - _error(stage.ready("site1"), cells))
                inside.append(np.full(len(cells), label))
            middle = np.median(np.concatenate(scores[-2:]))  # builds differ in their overall error
            scores[-2:] = [part - middle for part in scores[-2:]]
    return float(roc_auc_score(np.concatenate(inside), np.concatenate(scores)))


def patient_asked_about(stage: Stage, count: int = 60) -> np.ndarray:
    """R² of each column, when site2 searches for the values whose sketch is the one that site1 sent it."""
    random, ready = np.random.default_rng(0), stage.ready("site2")
    truth, guesses = stage.cells("site1")[:count], []
    for record in truth:
        wanted = np.frombuffer(stage.ready("site1").shared.scheme.query(record[None])[1], np.uint64)
        points, sketches = stage.standard(stage.cells("site2")), ready.index.hashed.sketches
        for _ in range(12):
            best = points[np.argsort(np.bitwise_count(sketches ^ wanted).sum(axis=1))[:20]]
            points = stage.standard(
                stage.plain(random.normal(best.mean(0), 1.2 * best.std(0), (300, best.shape[1])))
            )
            sketches = ready.shared.scheme.hash(stage.plain(points)).sketches
        guesses.append(best.mean(axis=0))
    return np.array(
        [r_squared(*pair) for pair in zip(stage.standard(truth).T, np.transpose(guesses), strict=True)]
    )


def _error(ready: Ready, cells: np.ndarray) -> np.ndarray:
    """Each record's squared error in standard deviations, with one column hidden at a time."""
    model, features = ready.shared.model, ready.shared.features
    actual, total = features.encode_dense(cells), np.zeros(len(cells))
    for column in range(cells.shape[1]):
        hidden, span = cells.copy(), features.span(column)
        hidden[:, column] = np.nan
        errors = (model.estimate(hidden, ready.index.calibration) - actual)[:, span]
        total += np.nansum(errors**2, axis=1) / np.nanvar(actual[:, span], axis=0).sum()
    return total
