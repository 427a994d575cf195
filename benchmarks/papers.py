"""The experiments of the PPCP and PDFM papers, through Kinhash. docs/papers.md explains them.

python -m benchmarks.papers [--only DATA] [--results FILE] [--plots FOLDER] [--redraw]
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import datasets
from benchmarks import paper_methods as methods
from benchmarks.paper_methods import Outcome, Trial
from benchmarks.paper_plots import draw
from kinhash.evaluation.scoring import is_clear
from kinhash_protocol.study import Study


@dataclass(frozen=True)
class Paper:
    """A paper's own settings and words, and how much of its experiments is run."""

    name: str
    measure: str
    baselines: tuple[str, str]  # by people, and by items
    symbols: tuple[str, str]  # for bits, and for tables
    grid: tuple[int, ...]  # of both; the last is the paper's main setting
    normalise: bool
    shares: tuple[float, ...]  # of the people or the items, beside the whole
    draws: int  # of the planes
    asked: int = 300  # people, at most
    scored: int = 6_000  # of their hidden cells, at most


PPCP = Paper(
    "PPCP", "RMSE", ("UPCC", "IPCC"), ("M", "N"), (3, 6, 9, 12, 15),
    normalise=True, shares=(1 / 4, 1 / 2), draws=5,
)  # fmt: skip
PDFM = Paper(
    "PDFM", "MAE", ("UCF", "ICF"), ("a", "b"), (2, 4, 6, 8, 10),
    normalise=False, shares=(1 / 3, 2 / 3), draws=50,
)  # fmt: skip
EXPERIMENTS: dict[str, tuple[Paper, Callable[[], tuple[Study, pd.DataFrame]]]] = {
    "movielens": (PPCP, datasets.movielens),
    "wsdream-sample": (PDFM, datasets.wsdream_sample),
    "wsdream-slot": (PDFM, datasets.wsdream_slot),
}


def run(paper: Paper, study: Study, table: pd.DataFrame) -> dict:
    """One paper's experiments on one data set. The first of the `sizes` is the whole data."""
    shares = [(1, 1), *((share, 1) for share in paper.shares), *((1, share) for share in paper.shares)]
    # Those asked about are in every share, so that a trend is not a change of test.
    asked = min(paper.asked, round(min(paper.shares, default=1) * table[study.id].nunique()))
    trials = [Trial.of(study, table, people, items, asked, paper.scored) for people, items in shares]
    sizes = [
        {"share_of_people": people, "share_of_items": items} | row
        for (people, items), trial in zip(shares, trials, strict=True)
        for row in compare(paper, trial)
    ]
    whole, nearest = trials[0], methods.nearest(trials[0], paper.normalise)
    grid = []
    for bits, tables in product(paper.grid, repeat=2):
        outcomes = draws(paper, whole, bits, tables)
        recall = np.mean([np.take_along_axis(outcome.sim_sets, nearest, axis=1) for outcome in outcomes])
        grid.append({"bits": bits, "tables": tables, "recall": recall} | score(paper, whole, outcomes))
    return {
        "paper": paper.name,
        "measure": paper.measure,
        "symbols": paper.symbols,
        "sizes": sizes,
        "grid": grid,
    }


def compare(paper: Paper, trial: Trial) -> list[dict]:
    """A row for each method, at the paper's main setting."""
    people, items, main = len(trial.hidden.shown), trial.features.width, paper.grid[-1]
    size = {"people": people, "items": items, "asked": len(trial.asked), "cells": len(trial.actual)}
    print(f"{trial.study.name}: {size}, after {time.process_time():.0f} CPU s", file=sys.stderr)
    hashed = draws(paper, trial, main, main)
    routed = methods.federated(trial.in_paper_scheme(main, main, paper.normalise))
    rows = {
        f"{paper.name}, direct": score(paper, trial, hashed),
        f"{paper.name}, federated": score(paper, trial, [routed]),
    }
    baselines = {
        paper.baselines[0]: methods.pearson(trial, user_based=True),
        paper.baselines[1]: methods.pearson(trial, user_based=False),
        "Item mean": Outcome(trial.item_means, {}),
    }
    for name, outcome in baselines.items():
        gaps = (losses(paper, trial, [outcome]) - losses(paper, trial, hashed)).mean(axis=0)
        rows[name] = score(paper, trial, [outcome], among=hashed)
        rows[name]["differs"] = is_clear(gaps, trial.hidden.rows)
    return [size | {"method": name} | row for name, row in rows.items()]


def draws(paper: Paper, trial: Trial, bits: int, tables: int) -> list[Outcome]:
    trial = trial.in_paper_scheme(bits, tables, paper.normalise)
    return [methods.direct(trial, draw.to_bytes(32)) for draw in range(paper.draws)]


def losses(paper: Paper, trial: Trial, outcomes: list[Outcome]) -> np.ndarray:
    """Outcomes by cells. A cell with no estimate gets its item's mean, so that silence cannot win."""
    estimates = np.array([outcome.estimates for outcome in outcomes])
    errors = np.where(np.isnan(estimates), trial.item_means, estimates) - trial.actual
    return errors**2 if paper.measure == "RMSE" else np.abs(errors)


def score(paper: Paper, trial: Trial, outcomes: list[Outcome], among: list[Outcome] | None = None) -> dict:
    """Means over the outcomes. `error_covered` is on the cells that they cover, or else that `among` do."""
    loss, power = losses(paper, trial, outcomes), 0.5 if paper.measure == "RMSE" else 1
    covered = np.array([outcome.covered for outcome in among or outcomes])
    row = {
        "error": loss.mean() ** power,
        "lowest": loss.mean(axis=1).min() ** power,
        "highest": loss.mean(axis=1).max() ** power,
        "error_covered": ((loss * covered).sum() / (covered.sum() or np.nan)) ** power,
        "coverage": np.mean([outcome.covered for outcome in outcomes]),
    }
    return row | pd.DataFrame(outcome.measures for outcome in outcomes).mean().to_dict()


def main(arguments: list[str] | None = None) -> None:
    scratch = Path(tempfile.gettempdir(), "kinhash-papers")
    parser = argparse.ArgumentParser(prog="python -m benchmarks.papers", description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=EXPERIMENTS, help="run one data set, and keep the others' results")
    parser.add_argument("--results", type=Path, default=scratch / "results.json", help="default: %(default)s")
    parser.add_argument("--plots", type=Path, default=scratch, help="default: %(default)s")
    parser.add_argument("--redraw", action="store_true", help="print and plot the saved results; run nothing")
    options = parser.parse_args(arguments)
    if options.redraw and not options.results.exists():
        parser.error(f"there are no results in {options.results}; run without --redraw first")
    if not options.redraw and not datasets.FOLDER.is_dir():
        parser.error(
            f"there is no folder {datasets.FOLDER}; set KINHASH_DATA to that of the public data sets"
        )
    results = json.loads(options.results.read_text()) if options.results.exists() else {}
    options.results.parent.mkdir(parents=True, exist_ok=True)
    options.plots.mkdir(parents=True, exist_ok=True)
    for name, (paper, load) in EXPERIMENTS.items():
        if not options.redraw and options.only in (None, name):
            results[name] = run(paper, *load())
            options.results.write_text(json.dumps(results, indent=1))
    for name, result in results.items():
        for part in ("sizes", "grid"):
            table = pd.DataFrame(result[part]).filter(regex="^(?!share_of_)").round(3)
            print(f"\n{name}, {part}: errors are {result['measure']}, and times are CPU seconds")
            print(table.to_string(index=False, na_rep=""))
        draw(result, options.plots / name)


if __name__ == "__main__":
    main()
