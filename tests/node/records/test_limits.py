"""Input past a limit is refused before it is unpacked, so memory shows that the refusal is quick."""

import gzip
import json
import os
import sqlite3
import tracemalloc
import zipfile
from contextlib import closing
from functools import partial

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from kinhash_protocol import limits
from kinhash_protocol.errors import DataError
from tests.node.records.kit import CLEAN, HEADER, study_of

X = study_of(x=None)


def refused(desk, data, message, most_bytes=5_000_000):
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match=message):
            desk.check(data, X)
        assert tracemalloc.get_traced_memory()[1] < most_bytes
    finally:
        tracemalloc.stop()


def test_a_file_past_the_size_limit_is_not_read(desk):
    os.truncate(path := desk.save(CLEAN), limits.DATA_BYTES + 1)  # sparse, so it takes no room
    refused(desk, path, "larger than the limit of 4,000,000,000 bytes")
    path.unlink()


@pytest.mark.parametrize("name", ["export.csv.gz", "export.ndjson.gz"])
def test_a_gzip_bomb_is_refused_after_its_first_megabytes(desk, name):
    path = desk.save(gzip.compress(b"1,1\n" * 250_000) * 3_000, name)  # 3 GB
    refused(desk, path, "unpacks to more than the limit of 200 times", 2 * limits.EXPANSION_FREE_BYTES)


@pytest.mark.parametrize("members", [["export.csv"], ["[Content_Types].xml", "xl/workbook.xml"]])
def test_a_zip_or_workbook_bomb_is_not_unpacked(desk, members, monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_FREE_BYTES", 1_000_000)
    with zipfile.ZipFile(path := desk.folder / "export.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in members:
            archive.writestr(name, b" " * 8_000_000)
    refused(desk, path, "unpacks to more than the limit")


def test_a_workbook_that_repeats_one_long_text_is_refused(desk, monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_FREE_BYTES", 1_000_000)
    with xlsxwriter.Workbook(path := desk.folder / "export.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["patient_id", *["x" * 30_000] * 300])
    with pytest.raises(DataError, match="unpacks to more than the limit"):
        desk.check(path, X)


@pytest.mark.parametrize(("rows", "length"), [(4_000_000, 1), (10_000, 1_000_000)])
def test_a_parquet_bomb_is_refused(desk, rows, length):
    ids = pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int8()), rows), ["x" * length])
    pq.write_table(pa.table({"patient_id": ids}), path := desk.folder / "export.parquet", compression="zstd")
    with pytest.raises(DataError, match=r"(unpacks to more|larger) than the limit"):
        desk.check(path, X)


def test_too_many_columns_or_too_long_a_header(desk):
    with pytest.raises(DataError, match="more columns than the limit of 20,000"):
        desk.check("patient_id" + ",x" * limits.FILE_COLUMNS)
    with pytest.raises(DataError, match="first row is too long"):
        desk.check("patient_id,x" + f",{'y' * 1_000}" * 5_000 + "\na,1")


@pytest.mark.parametrize("note", ["y" * 100, '"' + "y\n" * 49 + '"'], ids=["one line", "many lines"])
@pytest.mark.parametrize("before", [0, 7, 19, 33])
def test_a_row_of_text_may_reach_the_limit_but_not_pass_it(desk, note, before):
    def export(size):
        long = note[0] + note[1:-1].ljust(size - 6, note[2]) + note[-1]
        start = "".join(f"p{row},1,{'z' * 100_000}\n" for row in range(before))
        return f"patient_id,x,note\n{start}a,2,{long}\nb,3,\n"

    assert desk.read(export(limits.ROW_BYTES), X)["a"] == [2]
    with pytest.raises(DataError, match=rf"longer than the limit of 4,000,000 bytes \(row {before + 2}\)"):
        desk.check(export(limits.ROW_BYTES + 1), X)


@pytest.mark.parametrize("kind", ["frame", "parquet", "xlsx", "dta", "sqlite", "json"])
def test_every_source_refuses_a_row_past_the_limit(desk, kind, monkeypatch):
    monkeypatch.setattr(limits, "ROW_BYTES", 1_000)
    frame, path = pd.DataFrame({"patient_id": ["a"], "x": ["1" * 1_001]}), desk.folder / f"export.{kind}"
    resource = {"resourceType": "Patient", "id": "1" * 1_001}
    with closing(sqlite3.connect(desk.folder / "export.sqlite")) as database:
        frame.to_sql("t", database)
    writers = {
        "parquet": frame.to_parquet,
        "xlsx": frame.to_excel,
        "dta": partial(frame.to_stata, version=118),
    }
    (writers | {"json": lambda path: path.write_text(json.dumps(resource))}).get(kind, str)(path)
    with pytest.raises(DataError, match="a row is longer than the limit"):
        desk.check(
            frame if kind == "frame" else path, X, 'sql = "select * from t"' * (kind == "sqlite") or None
        )


def test_too_many_cells_records_or_bytes_in_an_id(desk, monkeypatch):
    assert "longer than the limit of 128 bytes" in desk.problems(HEADER + "1" * 129 + ",20,,,,\n")
    monkeypatch.setattr(limits, "RECORDS", 2)
    assert "more records than the limit" in desk.problems(CLEAN)
    monkeypatch.setattr(limits, "CELLS", 10)
    with pytest.raises(DataError, match="more cells than the limit"):
        desk.check(CLEAN)


def test_what_is_not_a_file_is_refused_and_not_waited_for(desk):
    os.mkfifo(pipe := desk.folder / "pipe.csv")
    for path, message in [
        (pipe, "not a regular file"),
        (desk.folder, "neither FHIR"),
        (pipe.parent / "x", "No such"),
    ]:
        with pytest.raises(DataError, match=message):
            desk.check(path)
