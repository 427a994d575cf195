"""The manual's worked analysis runs as written, and finds the truth."""

import re
from pathlib import Path

import numpy as np
import pytest

from kinhash.demo.people import write

PAGE = (Path(__file__).parents[1] / "docs/analysis.md").read_text()


def test_it_finds_the_programmes_effect_and_a_frail_cohort(tmp_path, monkeypatch):
    write(tmp_path / "demo")
    monkeypatch.chdir(tmp_path)
    found = {}
    try:
        exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), found)
    finally:
        if "federation" in found:
            found["federation"].close()
    stated = re.search(r"`Odds ratio (\S+), 95% interval (\S+) to (\S+)`", PAGE).groups()
    assert [found[name] for name in ("odds_ratio", "low", "high")] == pytest.approx(
        list(map(float, stated)), abs=0.02
    )
    assert found["low"] < 0.55 < found["high"] < 1
    curve = found["cohort"].survival["survival"].to_numpy()
    assert (np.diff(curve) <= 0).all() and 0.1 < curve[
        -1
    ] < 0.7  # of all the patients, about 0.72 are never admitted
