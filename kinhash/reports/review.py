"""A study's review, as a page to pass around and as text for a terminal."""

import textwrap
from typing import Any

from kinhash.reports.pages import render


def review_page(review: dict[str, Any]) -> str:
    return render("review.html", **review)


def review_text(review: dict[str, Any], width: int) -> str:
    def wrap(text: str, indent: int = 2, first: str = "") -> str:
        # A line break in a study's text must not pass for a heading of ours.
        return textwrap.fill(
            " ".join(text.split()),
            width,
            initial_indent=first.ljust(indent),
            subsequent_indent=" " * indent,
            break_long_words=False,
            break_on_hyphens=False,
        )

    return render("review.txt", **review, wrap=wrap)
