"""Reading and checking a large export, against pandas, which checks nothing.

python -m benchmarks.reading [ROWS]
"""

import csv
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.datasets import BOOLEAN, category, number, ordinal
from kinhash.api.output import write_table
from kinhash_protocol.study import Study
from platform_node.records.reading import read_records
from platform_node.records.values import parse_record

COLUMNS = 30
KINDS = {
    "mixed": ("measure", "count", "measure", "scale", "label", "flag"),
    "numbers": ("measure", "precise"),
}


def made_up(rows: int, kinds: tuple[str, ...], width: int = COLUMNS) -> tuple[Study, pd.DataFrame]:
    """A tenth of the cells are gaps."""
    random = np.random.default_rng(0)
    labels = ["never", "former", "current"]
    makers = {
        "measure": (number(0, 300), lambda: random.normal(120, 20, rows).round(1)),
        "precise": (number(0, 300), lambda: random.normal(120, 20, rows).round(5)),
        "count": (number(0, 100), lambda: random.integers(18, 90, rows)),
        "scale": (ordinal(1, 2, 3, 4, 5), lambda: random.integers(1, 6, rows)),
        "label": (category(*labels), lambda: pd.Categorical.from_codes(random.integers(0, 3, rows), labels)),
        "flag": (BOOLEAN, lambda: random.integers(0, 2, rows)),
    }
    columns, table = {}, {"id": [f"p{row:07}" for row in range(rows)]}
    for place in range(width):
        columns[f"c{place}"], make = makers[kinds[place % len(kinds)]]
        table[f"c{place}"] = pd.Series(make()).where(random.random(rows) > 0.1)
    study = Study.from_mapping({"name": "reading", "id": "id", "columns": columns}, "reading")
    return study, pd.DataFrame(table)


def write_workbook(table: pd.DataFrame, path: Path) -> None:
    """With the cell formats that change a value's meaning: ids padded with zeros, and percentages."""
    table = table.assign(id=range(len(table)), c1=table["c1"] / 100)
    with pd.ExcelWriter(path, engine="xlsxwriter") as writer:
        table.to_excel(writer, sheet_name="Data", index=False)
        for columns, form in (("A:A", "0000000"), ("C:C", "0%")):
            writer.sheets["Data"].set_column(columns, None, writer.book.add_format({"num_format": form}))


def timed(*jobs: Callable[[], object]) -> np.ndarray:
    """For each job, the best of five turns: seconds of CPU time over all threads, and of wall time."""
    runs = []
    for job in 5 * jobs:
        start = np.array([time.process_time(), time.perf_counter()])
        job()
        runs.append([time.process_time(), time.perf_counter()] - start)
    return np.reshape(runs, (5, len(jobs), 2)).min(axis=0)


def compare(name: str, study: Study, path: Path, **dialect: str) -> None:
    peer = pd.read_excel if path.suffix == ".xlsx" else pd.read_csv
    ours, theirs = timed(lambda: read_records(study, path), lambda: peer(path, **dialect))
    cells = [
        f"{ours[clock]:.2f} / {theirs[clock]:.2f} = {ours[clock] / theirs[clock]:.2f}" for clock in (0, 1)
    ]
    print(f"{name:<32}{cells[0]:<26}{cells[1]}", flush=True)


def main(rows: int) -> None:
    print(f"{f'{rows:,} x {COLUMNS}':<32}{'CPU s: Kinhash / pandas':<26}wall s")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "export.csv"
        for name, kinds in KINDS.items():
            study, table = made_up(rows, kinds)
            write_table(table, path)
            compare(name, study, path)
            clean = path.read_bytes()
            path.write_bytes(clean.replace(b",,", b",NA,"))
            compare(f"{name}, NA for gaps", study, path)
            path.write_bytes(clean.replace(b",", b";").replace(b".", b","))
            compare(f"{name}, decimal commas", study, path, sep=";", decimal=",")
            table.to_csv(path, index=False, quoting=csv.QUOTE_ALL)
            compare(f"{name}, fully quoted", study, path)
        study, table = made_up(rows // 10, KINDS["mixed"])
        write_workbook(table, workbook := path.with_suffix(".xlsx"))
        compare(f"mixed, .xlsx of {len(table):,}", study, workbook, engine="calamine")
        study, table = made_up(rows // 20, KINDS["mixed"], 500)
        write_table(table, path)
        compare(f"mixed, {len(table):,} x 500", study, path)
        study, table = made_up(rows, KINDS["mixed"], 24)
        print(f"A DataFrame of {rows:,} x 24: {timed(lambda: read_records(study, table))[0, 0]:.2f} CPU s")
        write_table(table[:1_000], path)
        print(f"A file of 1,000 x 24: {timed(lambda: read_records(study, path))[0, 0] * 1000:.0f} CPU ms")
    typed = {name: str(value) for name, value in list(table.iloc[0].items())[1:25]}
    seconds = timed(lambda: [parse_record(study, typed) for _ in range(1000)])[0, 0]
    print(f"parse_record, 24 values as text: {seconds:.3f} ms")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
