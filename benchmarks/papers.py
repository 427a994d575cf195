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
    shares: tuple[float, ...] = (0.25, 0.5)  # of the people or the items, beside the whole
    asked: int = 200
    scored: int = 4_000
    draws: int = 3  # of the planes


PPCP = Paper("PPCP", "RMSE", ("UPCC", "IPCC"), ("M", "N"), (3, 6, 9, 12, 15), normalise=True)
PDFM = Paper("PDFM", "MAE", ("UCF", "ICF"), ("a", "b"), (2, 4, 6, 8, 10), normalise=False)
EXPERIMENTS: dict[str, tuple[Paper, Callable[[], tuple[Study, pd.DataFrame]]]] = {
    "movielens": (PPCP, datasets.movielens),
    "wsdream-sample": (PDFM, datasets.wsdream_sample),
    "wsdream-slot": (PDFM, datasets.wsdream_slot),
}


def run(paper: Paper, study: Study, table: pd.DataFrame) -> dict:
    """One paper's experiments on one data set. The first of the `sizes` is the whole data."""
    shares = [(1, 1), *((share, 1) for share in paper.shares), *((1, share) for share in paper.shares)]
    trials = [Trial.of(study, table, people, items, paper.asked, paper.scored) for people, items in shares]
    sizes = [row for trial in trials for row in compare(paper, trial, with_tuned=trial is trials[0])]
    grid = [
        {"bits": bits, "tables": tables} | over_draws(paper, trials[0], bits, tables)
        for bits, tables in product(paper.grid, repeat=2)
    ]
    return {
        "paper": paper.name,
        "measure": paper.measure,
        "symbols": paper.symbols,
        "sizes": sizes,
        "grid": grid,
    }


def compare(paper: Paper, trial: Trial, *, with_tuned: bool) -> list[dict]:
    """A row for each method, at the paper's main setting."""
    size = {"people": len(trial.hidden.shown), "items": trial.features.width, "cells": len(trial.actual)}
    print(f"{trial.study.name}: {size}, after {time.process_time():.0f} s", file=sys.stderr)
    main, routed = paper.grid[-1], f"{paper.name}, federated"
    outcomes = {
        routed: methods.federated(trial.in_paper_scheme(main, main, paper.normalise)),
        paper.baselines[0]: methods.pearson(trial, user_based=True),
        paper.baselines[1]: methods.pearson(trial, user_based=False),
        "Item mean": Outcome(trial.item_means, {}),
    }
    if with_tuned:
        outcomes["Tuned, no noise"] = methods.tuned(trial, epsilon="none")
        outcomes["Tuned, default"] = methods.tuned(trial)
    reference = losses(paper, trial, outcomes[routed])
    rows = {
        name: score(paper, trial, outcome)
        | {"differs": is_clear(losses(paper, trial, outcome) - reference, trial.hidden.rows)}
        for name, outcome in outcomes.items()
    }
    rows[f"{paper.name}, direct"] = over_draws(paper, trial, main, main)
    return [size | {"method": name} | row for name, row in rows.items()]


def over_draws(paper: Paper, trial: Trial, bits: int, tables: int) -> dict[str, float]:
    """Means over draws of the planes, and the range of the error."""
    trial = trial.in_paper_scheme(bits, tables, paper.normalise)
    keys = (draw.to_bytes(32) for draw in range(paper.draws))
    scores = pd.DataFrame(score(paper, trial, methods.direct(trial, key)) for key in keys)
    return scores.mean().to_dict() | {"lowest": scores["error"].min(), "highest": scores["error"].max()}


def losses(paper: Paper, trial: Trial, outcome: Outcome) -> np.ndarray:
    """For each scored cell. One with no estimate gets its item's mean, so that silence cannot win."""
    errors = np.where(np.isnan(outcome.estimates), trial.item_means, outcome.estimates) - trial.actual
    return errors**2 if paper.measure == "RMSE" else np.abs(errors)


def score(paper: Paper, trial: Trial, outcome: Outcome) -> dict[str, float]:
    loss, covered = pd.Series(losses(paper, trial, outcome)), ~np.isnan(outcome.estimates)
    power = 0.5 if paper.measure == "RMSE" else 1
    sim = {} if outcome.sim_sizes is None else {"sim_size": outcome.sim_sizes.mean()}
    errors = {"error": loss.mean() ** power, "error_covered": loss[covered].mean() ** power}
    return errors | {"coverage": covered.mean()} | sim | outcome.seconds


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
            table = pd.DataFrame(result[part]).round(3).to_string(index=False, na_rep="")
            print(f"\n{name}, {result['measure']} and CPU seconds: {part}\n{table}")
        draw(result, options.plots / name)


if __name__ == "__main__":
    main()
