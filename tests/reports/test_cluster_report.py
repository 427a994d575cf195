import base64
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from kinhash.cli.tables import cluster, print_profiles
from kinhash.reports.clusters import cluster_report
from kinhash.reports.traits import Traits
from kinhash_protocol.errors import StudyError
from tests.kit import COLUMNS, make_study
from tests.node.maths.sparse_data import study_of
from tests.reports.kit import MARKUP, Page, awkward_study, clusters_of, run

SMALL = {"age": COLUMNS["age"] | {"unit": "years"}} | {
    name: COLUMNS[name] for name in ("sport", "sex", "smoker")
}
PROFILES = [[30, 4.2, 0.9, 0.1, 0.1], [70, 1.4, 0.1, 0.9, 0.5]]


def figures(page):
    """Each figure's texts, from the file that its link saves."""
    files = (base64.b64decode(link.removeprefix("data:image/svg+xml;base64,")) for link in page.links)
    return [
        ["".join(text.itertext()) for text in ElementTree.fromstring(file).findall(".//{*}text")]
        for file in files
    ]


def test_the_command_reports_the_real_clusters_and_no_patient(served, tmp_path):
    run("cluster", "fitness", "-k", 2, "--report", tmp_path / "c.html", "--home", served.home("north").path)
    page = Page((tmp_path / "c.html").read_text("utf-8"))
    clusters = served.site("south").cluster(2)
    assert page.rows[0][1:-1] == [
        f"Cluster {at} n = {size}" for at, size in clusters.profiles["size"].items()
    ]
    assert page.rows[1][:-1] == ["age", *(f"{age:.1f}" for age in clusters.means["age"])]
    for statement in ("Study fitness", "unweighted", "epsilon 8 and delta 0.000001", "fewer than 10 people"):
        assert statement in page.text
    assert "north-0" not in page.text


def test_the_table_and_the_figures_give_the_profiles_in_the_studys_words():
    clusters = clusters_of(make_study(["north"], columns=SMALL), [300, 100], PROFILES)
    page = Page(cluster_report(clusters))
    assert page.rows[1:] == [
        ["age, years", "30.0", "70.0", "40.0"],
        ["sport", "Often (4.2)", "Never (1.4)", page.rows[2][3]],
        ["sex"],
        ["female", "90%", "10%", "70%"],
        ["male", "10%", "90%", "30%"],
        ["smoker, yes", "10%", "50%", "20%"],
    ]
    sizes, contrasts, fit = figures(page)
    assert sizes == ["Cluster 1: 300 (75%)", "Cluster 2: 100 (25%)"]
    assert contrasts[2:5] == ["sex: male", "\N{MINUS SIGN}0.4", "+1.2"]  # the strongest comes first
    assert "30%" in fit and "k = 2, which explains 30%" in page.text
    assert "▲sex = male: 90% against 30% overall" in page.text


def test_a_contrast_agrees_with_the_means_shown_and_is_possible():
    study = make_study(["north"], columns={"age": COLUMNS["age"]})
    clusters = clusters_of(study, [90, 10], [[30], [80]], means=np.array([20.0]), deviations=np.array([1.0]))
    (age,) = Traits(clusters).strongest(5)
    assert age.contrasts == pytest.approx(
        [-1 / 3, 3]
    )  # a tenth of the people can be 3 deviations out at most


@pytest.mark.parametrize(
    ("changes", "sizes", "statement", "count"),
    [
        ({"privacy": {"epsilon": "none"}}, [50, 40], "The noise was turned off", 3),
        ({"hashing": {"scheme": "paper"}}, [50, 40], "not differentially private", 2),
        ({}, [50], "only one cluster", 2),
        ({}, [], "No clusters to show", 0),
    ],
)
def test_each_kind_of_result_is_described_truly(changes, sizes, statement, count):
    page = Page(cluster_report(clusters_of(make_study(["north"], **changes), sizes)))
    assert statement in page.text and "unweighted" in page.text and len(figures(page)) == count
    assert ("differentially private with epsilon" in page.text) == (not changes)


def test_a_mean_that_no_site_could_give_is_marked():
    study = make_study(["north"], columns=SMALL, hashing={"scheme": "paper"})
    profiles = [[np.nan, np.nan, 0.9, 0.1, 0.1], [70, np.nan, 0.1, 0.9, 0.5]]
    page = Page(cluster_report(clusters_of(study, [300, 100], profiles)))
    assert page.rows[1:3] == [["age, years", "n/a", "70.0", "70.0"], ["sport", "n/a", "n/a", "n/a"]]


def test_a_studys_text_stays_text_and_cut_labels_can_be_told_apart():
    html = cluster_report(clusters_of(awkward_study(), [40, 30, 20]))
    page = Page(html)
    assert MARKUP in page.text and "script" not in page.tags and "SECRET-ID" not in html
    labels = figures(page)[1][3::4]
    assert len(set(labels)) == len(labels) == 24
    assert "the 100 of 124 columns that differ most" in page.text


def test_thousands_of_items_make_a_short_page():
    html = cluster_report(clusters_of(study_of("ordinal", 5000).changed(sites=["north"]), [400, 300]))
    assert len(html) < 100_000 and "the 40 of 5,000 items" in Page(html).text


def test_the_terminal_and_the_table_tell_one_share_from_another(capsys):
    profiles = [[30, 4.2, 0.9, 0.1, 0.45], [np.nan, 1.4, 0.4, 0.6, 0.07]]
    clusters = clusters_of(make_study(["north"], columns=SMALL), [300, 100], profiles, noise=np.full(2, 12.0))
    print_profiles(clusters)
    printed = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"age 30.0 n/a", "sex female (90%) male (60%)", "smoker 45% 7%"} < set(printed)
    assert list(clusters.profiles) == ["size", *SMALL] and not clusters.profiles["smoker"].any()
    added = {"size_noise": 12, "sex=female": 0.4, "sex=male": 0.6, "smoker=true": 0.07}
    assert clusters.table.iloc[1, 5:].to_dict() == added


def test_the_sizes_are_those_of_the_sites_members_and_the_files_have_shares(served, tmp_path):
    home = served.home("north").path
    run("cluster", "fitness", "-k", 2, "--profiles", tmp_path / "p.csv", "--home", home)
    table = pd.read_csv(tmp_path / "p.csv", index_col="cluster")
    counts = pd.concat(
        served.site(site).cluster(2).members for site in served.site("north").cluster().study.sites
    )
    assert ((table["size"] - counts.value_counts()).abs() < 5 * table["size_noise"]).all()
    assert table["smoker=true"].between(0, 1).all()


def test_a_report_never_replaces_a_table(served, tmp_path):
    (other := tmp_path / "other.csv").write_text("id\n1\n")
    with pytest.raises(StudyError, match=r"\.html"):
        cluster("fitness", report=other, home=served.home("north").path)
    assert other.read_text() == "id\n1\n"
