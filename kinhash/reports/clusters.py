"""The cluster report. It is made from the shared profiles alone, never from this site's members."""

from kinhash.api.frames import Clusters
from kinhash.reports import plots
from kinhash.reports.pages import render
from kinhash.reports.traits import Traits
from platform_node.maths.accounting import DELTA

_PLOTTED = 24
_PER_CLUSTER = 4
_ACROSS = 7  # clusters side by side in a table that fits a printed page


def cluster_report(clusters: Clusters) -> str:
    """One self-contained HTML page."""
    count = len(clusters.profiles)
    facts = {"study": clusters.study, "attrs": clusters.attrs, "count": count, "delta": DELTA}
    if not count:
        return render("clusters.html", **facts)
    traits = Traits(clusters)
    strongest = traits.strongest(_PLOTTED) if count > 1 else []
    tables = -(-count // _ACROSS)
    return render(
        "clusters.html",
        **facts,
        sizes=traits.sizes,
        standardised=traits.standardised,
        sizes_plot=plots.sizes_plot(traits.sizes),
        contrasts_plot=strongest and plots.contrasts_plot(strongest, standardised=traits.standardised),
        fit_plot=len(clusters.fit) > 1 and plots.fit_plot(clusters.fit, count),
        explained=clusters.fit.get(count),
        portraits=[traits.of_cluster(cluster, _PER_CLUSTER) for cluster in range(count) if strongest],
        table=traits.table(),
        spans=[range(part * count // tables, (part + 1) * count // tables) for part in range(tables)],
        percent=plots.percent,
        shortened=plots.shortened,
    )
