"""Draws the results of `benchmarks.papers`."""

from pathlib import Path

import pandas as pd
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

# Colour, marker and line, in the order in which `compare` lists the methods.
_STYLES = (
    ("#0072b2", "o", "-"),
    ("#56b4e9", "d", "--"),
    ("#d55e00", "s", "-"),
    ("#009e73", "^", "-"),
    ("#666666", "", ":"),
)
_PLAIN = ticker.StrMethodFormatter("{x:,g}")


def draw(result: dict, stem: Path) -> None:
    """Write STEM-growth.png and STEM-grid.png."""
    for name, figure in {"growth": _growth(result), "grid": _grid(result)}.items():
        path = f"{stem}-{name}.png"
        figure.savefig(path, dpi=100)
        Image.open(path).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


def _growth(result: dict) -> Figure:
    table = pd.DataFrame(result["sizes"])
    titles = {
        "error": result["measure"],
        "build": "CPU seconds to build",
        "predict": "CPU seconds to predict",
    }
    figure = Figure((10, 5.6), layout="constrained")
    for panels, (growing, fixed) in zip(
        figure.subplots(2, 3), [("people", "items"), ("items", "people")], strict=True
    ):
        rows = table[table[f"share_of_{fixed}"] == 1]
        for panel, (measure, title) in zip(panels, titles.items(), strict=True):
            for (method, own), (colour, marker, line) in zip(
                rows.groupby("method", sort=False), _STYLES, strict=True
            ):
                own = own.sort_values(growing)
                panel.plot(
                    own[growing], own[measure], color=colour, marker=marker, linestyle=line, label=method
                )
            panel.set_xticks(rows[growing].unique())
            _dress(panel, title, f"{growing.capitalize()} (all {fixed})", log=measure != "error")
    _legend(figure)
    return figure


def _grid(result: dict) -> Figure:
    table, measure, (bits, tables) = pd.DataFrame(result["grid"]), result["measure"], result["symbols"]
    titles = {
        "error": f"{measure}, all cells",
        "error_covered": f"{measure}, covered cells",
        "coverage": "Coverage",
        "sim_size": "Mean size of the Sim set",
        "recall": "Recall of the 10 nearest",
    }
    figure = Figure((10, 5.6), layout="constrained")
    panels = list(figure.subplot_mosaic("aaabbb;ccddee").values())
    panels[1].sharey(panels[0])
    for panel, (column, title) in zip(panels, titles.items(), strict=True):
        for place, (count, own) in enumerate(table.groupby("bits")):
            colour = colormaps["viridis"](0.9 * place / table["bits"].nunique())
            panel.plot(
                own["tables"],
                own[column],
                color=colour,
                marker="osd^v"[place],
                label=f"{bits} = {count} bits",
            )
        panel.set_xticks(table["tables"].unique())
        _dress(panel, title, f"Tables ({tables})", log=column == "sim_size")
    item_mean = next(row["error"] for row in result["sizes"] if row["method"] == "Item mean")
    panels[0].axhline(item_mean, color="#666666", linestyle=":", label="Item mean")
    _legend(figure)
    return figure


def _dress(panel: Axes, title: str, across: str, *, log: bool) -> None:
    panel.set_title(title, fontsize=11)
    panel.set_xlabel(across)
    panel.xaxis.set_major_formatter(_PLAIN)
    panel.spines[["top", "right"]].set_visible(False)
    panel.grid(alpha=0.25)
    if log:
        panel.set_yscale("log")
        panel.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 3)))
        panel.yaxis.set_major_formatter(_PLAIN)
        panel.yaxis.set_minor_locator(ticker.NullLocator())


def _legend(figure: Figure) -> None:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)
