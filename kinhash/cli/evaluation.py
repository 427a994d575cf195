"""`kinhash evaluate`: what joining gains each site."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from kinhash.cli.options import StudyFile
from kinhash.cli.printing import JsonOption, note, print_json, print_table, say
from kinhash.cli.research import SiteFiles, named_sites

if TYPE_CHECKING:
    from kinhash.evaluation import Evaluation

app = typer.Typer()

_ROWS_SHOWN = 100
_ROWS_OF_MANY = 15
_ARMS = ("alone", "federated", "pooled")


@app.command()
def evaluate(
    study: StudyFile,
    data: SiteFiles,
    share: Annotated[
        float, typer.Option("--hide", metavar="SHARE", help="The share of the known cells to hide.")
    ] = 0.1,
    seed: Annotated[int, typer.Option(help="Chooses the hidden cells and the sampled records.")] = 0,
    rounds: Annotated[
        int | None, typer.Option(help="Each hides other cells. Default: 1, or up to 3 for a small table.")
    ] = None,
    targets: Annotated[
        list[str] | None,
        typer.Option("--target", help="A boolean column to give AUC and calibration for. Default: each one."),
    ] = None,
    searches: Annotated[int, typer.Option(help="How many records to measure recall on.")] = 40,
    predictions: Annotated[
        int, typer.Option(help="How many records to measure intervals, or the paper scheme's errors, on.")
    ] = 400,
    as_json: JsonOption = False,
) -> None:
    """Hide cells, and compare error and search recall for each site alone, federated and pooled."""
    from kinhash import evaluation

    result = evaluation.evaluate(
        study,
        named_sites(data),
        share=share,
        seed=seed,
        rounds=rounds,
        targets=targets or None,
        searches=searches,
        predictions=predictions,
        progress=lambda stage: note(f"{stage} ..."),
    )
    print_json(result.as_json()) if as_json else print_evaluation(result)


def print_evaluation(result: "Evaluation") -> None:
    found = result.as_json()
    overall, rounds = found["overall"], found["rounds"]
    cells = sum(row["cells"] for row in found["sites"])
    times = f", in each of {rounds} rounds" if rounds > 1 else ""
    say(f"Study {found['study']}: {found['share'] * 100:g}% of cells hidden{times} (seed {found['seed']}).")

    columns = found["columns"]
    if len(columns) > _ROWS_SHOWN:
        columns = sorted(columns, key=lambda row: -row["cells"])[:_ROWS_OF_MANY]
    total = {"column": "(all)", "cells": cells, **overall["error"]}
    _table(
        [*columns, total], "Error by column, in standard deviations (lower is better; a mean scores about 1)"
    )
    if len(columns) < len(found["columns"]):
        say(f"These {len(columns)} of {len(found['columns']):,} have the most cells; --json lists them all.")
    if len({row["sd"] for row in columns}) == 1 and (scale := columns[0]["sd"]):  # items share one scale
        errors = {arm: error * scale for arm, error in overall["error"].items()}
        _table([{"cells": cells, **errors}], "Root mean square error, in the study's units")
    _table(found["sites"], "Error by site")
    if min(overall["answered"].values()) < 1:
        _table([{"cells": cells, **overall["answered"]}], "Hidden cells that got an estimate", ".0%")
    if searches := sum(row["searches"] for row in found["recall"]):
        total = {"site": "(all)", "searches": searches, **overall["recall"]}
        _table([*found["recall"], total], "Search recall: share of the true 10 nearest found", ".0%")
    _table(found["intervals"], "Hidden values inside their 90% interval", ".0%")
    _table(
        _side_by_side(found["targets"], "auc", "cases"), "AUC (0.5 is chance; blank without both outcomes)"
    )
    _table(_side_by_side(found["targets"], "mean", "rate"), "Calibration: true rate and mean probability")
    _table(_side_by_side(found["newcomers"], "auc", "cases"), "Newcomers, before any outcome is known: AUC")
    _table(_side_by_side(found["newcomers"], "mean", "rate"), "Newcomers: true rate and mean probability")
    _table(_side_by_side(found["newcomers"], "slope"), "Newcomers: calibration slope (1 is right)")
    say()
    for text in found["notes"]:
        say(f"Note: {text}")
    for sentence in found["gains"].values():
        say(sentence)


def _side_by_side(scores: list[dict[str, Any]], measure: str, *more: str) -> list[dict[str, Any]]:
    rows: dict[tuple[str, str | None], dict[str, Any]] = {}
    for score in scores:
        shared = {name: score[name] for name in ("target", "site", "cells", *more) if name in score}
        rows.setdefault((score["target"], score.get("site")), shared)[score["arm"]] = score[measure]
    return list(rows.values())


def _table(rows: list[dict[str, Any]], title: str, form: str = ".3f") -> None:
    def shown(name: str, value: Any) -> Any:
        return (
            format(value, form).rjust(len(name)) if name in (*_ARMS, "rate") and value is not None else value
        )

    if rows:
        print_table([{name: shown(name, value) for name, value in row.items()} for row in rows], f"\n{title}")
