"""`fill --draws` writes what R's read.csv and mice::as.mids expect."""

import pandas as pd

from tests.reports.kit import run


def test_the_long_form_has_the_gaps_as_na_and_then_each_draw(served, tmp_path):
    home, files = served.home("north").path, [tmp_path / name for name in ("long.csv", "again.csv")]
    for file in files:
        run("fill", "fitness", "--draws", 3, "--seed", 7, "-o", file, "--home", home)
    assert files[0].read_bytes().startswith(b".imp,.id,") and files[0].read_bytes() == files[1].read_bytes()
    long = pd.read_csv(files[0], dtype=str, keep_default_na=False, index_col=[".imp", ".id"])
    long = long.drop(columns="pregnant")  # it does not apply to everyone
    gaps = long.loc["0"] == "NA"
    assert gaps.any(axis=None) and not (long == "").any(axis=None)
    known = ~gaps.all(axis=1)  # a record with no values stays empty
    for draw in "123":
        assert (gaps == (long.loc[draw] != long.loc["0"]))[known].all(axis=None)
        assert set(long.loc[draw, "smoker"][known]) == {"TRUE", "FALSE"}
