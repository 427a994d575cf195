"""Multiple imputation: bias and coverage, a real trial, and speed, beside R's mice and scikit-learn.

Kinhash draws at each site, from a model with default privacy, and the sites' draws are stacked. The peers get
the pooled table. `python -m benchmarks.draws [coverage] [stroke] [speed]` exits with 1 if a target is missed.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats

import kinhash
from benchmarks import datasets
from benchmarks.datasets import BOOLEAN, number
from kinhash_protocol.study import Study
from platform_node.maths import models
from platform_node.maths.budget import shares_of
from platform_node.maths.draws import draw
from platform_node.maths.features import Features
from platform_node.maths.model import Model
from platform_node.maths.private_sum import Budget

DRAWS, SITES, RECORDS = 20, 4, 2_000
_MICE = """
suppressMessages(library(mice))
given <- commandArgs(TRUE)
tables <- read.csv(given[1])
for (name in grep("^coded", names(tables))) tables[[name]] <- factor(tables[[name]])
seconds <- system.time(fits <- lapply(split(tables[-1], tables$table), mice,
    m = as.integer(given[2]), maxit = as.integer(given[3]), printFlag = FALSE))
long <- do.call(rbind, lapply(fits, function(fit) do.call(rbind, complete(fit, "all"))))
write.csv(long, given[1], row.names = FALSE)
cat(seconds[["user.self"]] + seconds[["sys.self"]])
"""
# A covariate's column, its values from a standard normal variable, and its true coefficient.
COVARIATES: dict[str, tuple[dict, Callable[[np.ndarray], np.ndarray], float]] = {
    "normal": (number(-8, 8), lambda normal: normal, 0.7),
    "skewed": (number(0, 50), lambda normal: np.exp(0.6 * normal), 0.7),
    "zeros": (number(0, 50), lambda normal: np.maximum(1.5 * normal, 0), 0.7),
    "boolean": (BOOLEAN, lambda normal: 1.0 * (normal > 0.6), 1.0),
}


def shared_model(study: Study, cells: np.ndarray, sites: int, seed: int = 0) -> Model:
    """The model of a build, without the network: sums of all the cells, with all the sites' noise."""
    budget, random = Budget(study.epsilon, sites, shares_of(study).model), np.random.default_rng(seed)
    rounds, total = models.fit(study, cells, budget, random.bytes(32)), None
    try:
        while True:
            part = rounds.send(total)
            total = random.normal(part.values, budget.noise(part.sensitivity, part.share))
    except StopIteration as done:
        return done.value


def federated(study: Study, parts: list[np.ndarray], seed: int) -> np.ndarray:
    model = shared_model(study, np.vstack(parts), len(parts), seed)
    copies = [list(draw(study, model, part, DRAWS, 100 * seed + at)) for at, part in enumerate(parts)]
    return np.concatenate(copies, axis=1)


def mice(study: Study, tables: np.ndarray, iterations: int = 5) -> tuple[np.ndarray, float]:
    """Tables by draws by records by columns, with mice's default methods, and the processor time it took."""
    kinds = ["coded" if c.type in ("boolean", "category") else "number" for c in study.columns.values()]
    frame = pd.DataFrame(np.vstack(tables), columns=[f"{kind}{at}" for at, kind in enumerate(kinds)])
    frame.insert(0, "table", np.repeat(np.arange(len(tables)), tables.shape[1]))
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "tables.csv"), index=False)
        command = ["Rscript", "-e", _MICE, str(path), str(DRAWS), str(iterations)]
        seconds = float(subprocess.run(command, check=True, capture_output=True, text=True).stdout)
        return pd.read_csv(path).to_numpy(float).reshape(len(tables), DRAWS, *tables.shape[1:]), seconds


def regress(cells: np.ndarray, logistic: bool) -> tuple[float, float]:
    """The first column's coefficient and its variance, where the last column is the outcome."""
    terms, outcome = np.column_stack([cells[:, :-1], np.ones(len(cells))]), cells[:, -1]
    slopes = np.zeros(terms.shape[1])
    for _ in range(7 if logistic else 1):
        expected = special.expit(terms @ slopes) if logistic else terms @ slopes
        covariance = np.linalg.inv((terms.T * (expected * (1 - expected) if logistic else 1)) @ terms)
        slopes += covariance @ terms.T @ (outcome - expected)
    return slopes[0], covariance[0, 0] * (
        1 if logistic else np.var(outcome - terms @ slopes, ddof=len(slopes))
    )


def rubin(copies: np.ndarray, logistic: bool) -> tuple[float, float]:
    """The pooled coefficient, and half the width of its 95% interval."""
    slopes, variances = np.array([regress(copy, logistic) for copy in copies]).T
    between = (1 + 1 / len(copies)) * slopes.var(ddof=1)
    total = variances.mean() + between
    return slopes.mean(), stats.t.ppf(0.975, (len(copies) - 1) * (total / between) ** 2) * np.sqrt(total)


def hide_at_random(cells: np.ndarray, column: int, score: np.ndarray, seed: int) -> np.ndarray:
    """Blank 40% of a column, most often where the score is high."""
    noisy = stats.zscore(score) + np.random.default_rng([seed, 1]).logistic(size=len(cells))
    shown = cells.copy()
    shown[noisy > np.quantile(noisy, 0.6), column] = np.nan
    return shown


def generated(covariate: str, logistic: bool, seed: int) -> tuple[Study, np.ndarray]:
    """Whether the covariate is missing depends on the outcome and on another covariate."""
    (column, shape, slope), random = COVARIATES[covariate], np.random.default_rng(seed)
    age, own, other = random.normal(size=(3, RECORDS))
    values, sex = shape(0.5 * age + 0.75**0.5 * own), random.random(RECORDS) < 0.5
    linear = slope * values + 0.5 * age - 0.4 * sex - 1
    outcome = linear + random.logistic(size=RECORDS) > 0 if logistic else linear + random.normal(size=RECORDS)
    columns = {"x": column, "age": number(-8, 8), "sex": BOOLEAN, "other": number(-8, 8)}
    columns["y"] = (BOOLEAN if logistic else number(-20, 50)) | {"role": "outcome"}
    cells = np.column_stack([values, age, sex, other, outcome])
    study = Study.from_mapping({"name": "draws", "id": "id", "columns": columns}, "draws")
    return study, hide_at_random(cells, 0, stats.zscore(cells[:, -1]) + 0.5 * age, seed)


def coverage(repeats: int, peers: bool) -> Iterator[tuple[str, bool]]:
    for covariate, (_, _, truth) in COVARIATES.items():
        for logistic in (False, True):
            studies, tables = zip(*map(partial(generated, covariate, logistic), range(repeats)), strict=True)
            tools = {
                "Kinhash": [federated(studies[0], np.split(t, SITES), at) for at, t in enumerate(tables)]
            }
            if peers:  # with one incomplete column, further iterations change nothing
                tools["mice"] = mice(studies[0], np.array(tables), iterations=1)[0]
            for tool, results in tools.items():
                slopes, reach = np.array([rubin(copies, logistic) for copies in results]).T
                bias, covered = slopes.mean() / truth - 1, np.mean(np.abs(slopes - truth) <= reach)
                yield (
                    f"{covariate}, {'logistic' if logistic else 'linear'}, {tool}: bias {bias:+.1%}, "
                    f"covers {covered:.0%}, interval ±{reach.mean():.3f}",
                    tool != "Kinhash" or (abs(bias) <= 0.05 and covered >= 0.9),
                )


def stroke(repeats: int, peers: bool) -> Iterator[tuple[str, bool]]:
    """Death by six months on atrial fibrillation and age, with the real countries as sites."""
    study, table = datasets.stroke()
    table = table.dropna(subset="atrial_fibrillation").sort_values("site")
    cells, starts = datasets.cells_of(study, table), np.unique(table["site"], return_index=True)[1][1:]
    used = [list(study.columns).index(name) for name in ("atrial_fibrillation", "age", "dead_6m")]
    score = stats.zscore(cells[:, used[1:]]).sum(axis=1)
    tables = np.array([hide_at_random(cells, used[0], score, seed) for seed in range(max(repeats // 10, 1))])
    tools = {"Kinhash": (federated(study, np.split(shown, starts), at) for at, shown in enumerate(tables))}
    if peers:
        tools["mice"] = (mice(study, shown[None], iterations=1)[0][0] for shown in tables)
    gaps, slope = np.isnan(tables[..., used[0]]), regress(cells[:, used], True)[0]
    share = np.mean([cells[hidden, used[0]].mean() for hidden in gaps])
    yield f"nothing hidden: odds ratio {np.exp(slope):.2f}; {share:.1%} of the cells to hide are yes", True
    for tool, results in tools.items():
        found, reach, drawn = np.mean(
            [
                (*rubin(copies[..., used], True), copies[:, hidden, used[0]].mean())
                for copies, hidden in zip(results, gaps, strict=True)
            ],
            axis=0,
        )
        low, ratio, high = np.exp(found + reach * np.array([-1, 0, 1]))
        yield (
            f"{tool}: odds ratio {ratio:.2f} ({low:.2f} to {high:.2f}); {drawn:.1%} are drawn as yes",
            tool != "Kinhash" or max(abs(found / slope - 1), abs(drawn / share - 1)) <= 0.05,
        )


def speed(repeats: int, peers: bool) -> Iterator[tuple[str, bool]]:
    """`fill(draws=20)` at each of four sites in turn, against the peers on the same records."""
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

    for name in ("heart", "bfi", "body", "nhanes"):
        study, table = datasets.TABLES[name]()
        table = table.iloc[:: -(-len(table) // (50 * repeats))]
        cells = datasets.cells_of(study, table)
        cells[np.random.default_rng(0).random(cells.shape) < 0.1] = np.nan
        with kinhash.simulate(study, datasets.split(study, datasets.table_of(study, cells, table))) as sites:
            start = time.process_time()  # the nodes are threads of this process
            for site in sites.values():
                site.fill(draws=DRAWS)
            ours = time.process_time() - start
        if not peers:
            yield f"{name}, {len(cells):,} records: {ours:.2f} s", True
            continue
        start = time.process_time()  # each draw costs it the same, so one is timed
        IterativeImputer(sample_posterior=True, random_state=0).fit_transform(Features(study).encode(cells))
        theirs = {
            "IterativeImputer": DRAWS * (time.process_time() - start),
            "mice": mice(study, cells[None])[1],
        }
        times = ", ".join(f"{tool} {seconds:.1f} s" for tool, seconds in theirs.items())
        ratio = min(theirs.values()) / ours
        yield f"{name}, {len(cells):,} records: {ours:.2f} s, {times}: {ratio:.1f}x the faster", ratio >= 10


def main() -> int:
    parts = {part.__name__: part for part in (coverage, stroke, speed)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.draws", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("--repeats", type=int, default=100, help="fewer also makes the timed tables smaller")
    parser.add_argument("--no-peers", action="store_true", help="needs no R")
    given, missed = parser.parse_args(), False
    for name in given.parts or parts:
        for line, met in parts[name](given.repeats, not given.no_peers):
            print(f"{name}: {line}{'' if met else '  MISSED'}", flush=True)
            missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
