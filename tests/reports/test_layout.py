"""The pages and charts in Chromium, with awkward text."""

import pytest
from markupsafe import escape

from kinhash.reports.clusters import cluster_report
from kinhash.reports.pages import TEMPLATES
from kinhash.reports.review import review_page
from platform_node.wording.review import describe
from tests.kit import make_study
from tests.reports.kit import awkward_study, clusters_of, facts_of
from tests.server.test_charts import GALLERY
from tests.server.web.browser import CHROMIUM, browser  # noqa: F401

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")

# The texts of a figure that stick out of it or run into another.
CLASHES = """() => [...document.querySelectorAll(".chart")].flatMap((chart) => {
  const frame = chart.getBoundingClientRect();
  // Only a heat map of many clusters may scroll.
  if (chart.querySelectorAll("rect").length > 200) frame.width = chart.scrollWidth;
  const texts = [...chart.querySelectorAll("text, bdi:not(:empty), .chart-text:not(:empty)")]
    .map((text) => [text.textContent, text.getBoundingClientRect()]);
  const meet = (a, b) => a !== b
    && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  return texts.filter(([, box]) => box.left < frame.left - 1 || box.right > frame.right + 1
    || texts.some(([, other]) => meet(box, other))).map(([text]) => text);
})"""


def test_nothing_overlaps_overflows_or_is_fetched(browser):  # noqa: F811
    facts = facts_of(awkward_study(), previous=facts_of(make_study(["north"])))
    pages = [cluster_report(clusters_of(awkward_study(), range(100, 100 - k, -1))) for k in (3, 20)]
    pages.append(review_page(describe(facts, None, "kinhash " * 40)))
    gallery = '{% extends "page.html" %}{% block content %}{{ charts | safe }}{% endblock %}'
    pages.append(TEMPLATES.from_string(gallery).render(charts="".join(map(escape, GALLERY))))
    events = []
    with browser.new_context() as context:
        page = context.new_page()
        for event in ("request", "dialog", "console"):
            page.on(event, lambda happening: events.append(happening))
        for html in pages:
            page.set_content(html)
            for width in (360, 900):
                page.set_viewport_size({"width": width, "height": 800})
                assert page.evaluate("document.documentElement.scrollWidth") <= width
                assert page.evaluate(CLASHES) == []
    assert events == []
