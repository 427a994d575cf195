"""Charts as data. Their layout in a browser is tested with the reports'."""

import base64
import math
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from markupsafe import escape

from kinhash_server import charts
from kinhash_server.charts import Bar, Curve, Row
from kinhash_server.charts.drawing import Scale

TEXT = '<script>alert("x")</script> and a label that is far too long for one line of a phone'
DAYS, ALIVE = np.array([7, 14, 30, 90, 180]), np.array([0.93, 0.9, 0.86, 0.8, 0.77])
RISKS = [
    Row("Everyone", 0.23, "23% (20 to 26)", 0.2, 0.26),
    Row(TEXT, 0.3, "30% (12 to 40)", 0.12, 0.4),
    Row("Too few", math.nan, "not shown"),
]
GALLERY = [
    charts.bars(TEXT, [Row("north", 1200, "1,200"), Row(TEXT, 300, "300"), Row("west", math.nan, "n/a")]),
    charts.estimates(TEXT, RISKS, charts.percent),
    charts.survival(
        TEXT,
        [Curve(DAYS, ALIVE, ALIVE - 0.05, ALIVE + 0.04, "Aspirin"), Curve(DAYS, ALIVE**3, label=TEXT)],
        across="Days",
    ),
    charts.columns(
        TEXT,
        [Bar("" if at % 15 else f"12:{at:02}", TEXT, 40_000 * at, 900 * at) for at in range(60)],
        legend=["Complete", "Incomplete"],
    ),
    charts.heatmap(TEXT, ["1", "2", "3"], [(TEXT, [-2, 0.3, math.nan]), ("age", [1, 0, -1])], str, 2),
]


def saved(chart):
    return ElementTree.fromstring(base64.b64decode(chart.address.partition(",")[2]))


@pytest.mark.parametrize("chart", GALLERY)
def test_text_stays_text_and_nothing_is_inline(chart):
    html = escape(chart)
    assert escape(TEXT) in html and not re.search(r"<script|<style|style=|\bnan\b", html)
    assert saved(chart).find("{*}title").text == TEXT


def test_marks_lie_where_their_values_say():
    bars, estimates, survival = map(saved, GALLERY[:3])
    assert [bar.get("width") for bar in bars.findall(".//{*}rect")] == ["100.0%", "25.0%"]
    assert [dot.get("cx") for dot in estimates.findall(".//{*}circle")] == ["57.5%", "75.0%"]
    assert [text.text for text in estimates.findall(".//{*}text")][-5:] == ["0%", "10%", "20%", "30%", "40%"]
    band = survival.find(".//{*}polygon").get("points").split()
    assert band[0] == band[-1] == "0.0,0.0" and band[5:7] == ["90.0,19.0", "90.0,28.0"]


def test_an_axis_holds_its_values_in_a_few_steps():
    random = np.random.default_rng(0)
    for _ in range(300):
        values = random.normal(random.normal(), size=random.integers(4)) * 10.0 ** random.integers(-8, 9)
        scale = Scale([*values, math.nan], 3)
        assert 2 <= len(scale.marks) <= 4 and all(0 <= scale.at(value) <= 100 for value in [0, *values])


def test_charts_of_nothing_are_drawn():
    for kind in (charts.bars, charts.estimates, charts.columns, charts.survival):
        assert 'aria-label="Empty' in escape(kind("Empty", []))
