"""A steward's and an analyst's work on files, each job in a process of its own."""

import io
import os

import pandas as pd
import pytest

from kinhash.hosting import node
from kinhash_protocol.errors import NotFoundError, RefusedError, SetupError
from platform_node.records.folder import DataFolder
from tests.kit import eventually, make_people, make_study
from tests.node.pages.kit import find, finished, follow
from tests.server.web.kit import soup, words


def test_a_study_from_its_offer_to_the_withdrawal(hospitals):
    hospitals.enrol("north", "south")
    study, folder, table = make_study(["north", "south"]), hospitals.data("north"), make_people("north")
    fingerprint, sam = hospitals.offer(study), hospitals.visitor("north", "sam")
    table.to_csv(folder / "export.csv", index=False)
    table.assign(age="old").to_csv(folder / "broken.csv", index=False)
    table[:20].to_csv(folder / "short.csv", index=False)
    eventually(lambda: "awaits your approval" in words(sam.get("/")))
    review = follow(sam, sam.get("/"), "Review it")
    assert fingerprint in words(review) and "The three promises" in words(review)

    broken = finished(sam, sam.press(review, "Check the export", export="broken.csv"))
    assert "column age" in words(broken, ".bad") and not soup(broken).select("[name=fingerprint]")
    started = sam.press(review, "Check the export", export="export.csv")
    checked = finished(sam, started)
    assert soup(started).select("progress") and "150 records" in words(checked)
    wrong = sam.press(checked, "Approve", fingerprint=fingerprint[::-1], queries="answer")
    assert "not the fingerprint" in words(wrong) and "kinhash" not in words(wrong)
    approving, again = (
        sam.press(checked, "Approve", fingerprint=fingerprint, queries="answer") for _ in "12"
    )
    assert approving.url == again.url and "is approved" in words(finished(sam, approving))
    assert [entry[2] for entry in hospitals.audit("north") if entry[3] == "approve"] == ["sam"]
    hospitals.approve("south", study, fingerprint)
    hospitals.wait(study, fingerprint)
    assert "Total epsilon 8" in words(sam.get("/studies"), "#tiles")

    result = finished(
        sam, sam.press(sam.get("/analysis"), "Fill the table", format="csv", columns="weight\r\n")
    )
    filled = pd.read_csv(io.BytesIO(follow(sam, result, "CSV").content), index_col="id")
    assert filled["weight"].tolist() == pytest.approx(hospitals.site("north").fill()["weight"].tolist())
    assert list(filled) == ["weight"]
    assert hospitals.actions("north", "download") == ["fitness-filled.csv"]
    assert hospitals.visitor("north", "other").get(result.url).status_code == 404

    page = sam.get("/studies/fitness")
    assert soup(page).select_one("[selected]")["value"] == "export.csv"
    refused = finished(sam, sam.press(page, "Refresh", export="short.csv"))
    assert "allow that below" in words(refused) and "--allow" not in words(refused)
    allowed = sam.press(refused, "Refresh", export="short.csv", shorter="on")
    assert "now has 20 records" in words(finished(sam, allowed))
    # The file held patients who have now been removed.
    assert "no longer kept" in words(sam.get(result.url))
    assert not list((hospitals.home("north").path / "downloads").rglob("*.csv"))

    hospitals.offer(study.changed(privacy={"epsilon": 9}), "amend_study")
    eventually(lambda: "An amendment" in words(sam.get("/")))
    assert "Weaker protection" in words(sam.get("/studies/fitness/review"), "#changes")
    assert "has left study fitness" in words(sam.confirm("/studies/fitness/withdraw"))
    assert find(sam, "north-0001").status_code == 404


def test_an_analyst_gets_clusters_and_can_stop_long_work(built):
    ann = built.visitor("north", "ann")
    page = ann.get("/analysis")
    assert "from 1 to 20" in words(ann.press(page, "Find clusters", k="21", format="csv"))
    assert "whole number" in words(ann.press(page, "Make draws", draws="many", format="csv"))
    draws = ann.press(page, "Make draws", draws="200", format="xlsx")
    assert "is stopped" in words(ann.press(draws, "Stop")) and ann.get(draws.url).status_code == 404
    result = finished(ann, ann.press(page, "Find clusters", k="3", format="parquet"))
    links = {link["aria-label"]: link["href"] for link in soup(result).select("[download]")}
    members = pd.read_parquet(io.BytesIO(ann.get(links["Download members"]).content))
    expected = built.site("north").cluster(3)
    assert members["cluster"].tolist() == expected.members.tolist()
    assert all(f" {size:,} (" in words(result) for size in expected.profiles["size"])
    assert ann.get(links["Download report"]).headers["content-disposition"].startswith("attachment")
    assert (
        ann.get(f"{result.url}/..%2F..%2Fnode.db").status_code
        == ann.get(f"{result.url}/x").status_code
        == 404
    )


@pytest.fixture
def folder(tmp_path):
    (inside := tmp_path / "data").mkdir()
    for path in (tmp_path / "secret.csv", tmp_path / "secret.toml", inside / "invite", inside / "tls.key"):
        path.write_text("")
    for name in ("plain", "mapped", "worded", "fine"):
        (inside / f"{name}.csv").write_text("id\n")
    (inside / "omop").mkdir()
    for link, target in {
        "link.csv": "../secret.csv", "up": "..", "loop.csv": "loop.csv", "latest.csv": "plain.csv",
        "mapped.map.toml": "../secret.toml", "omop/person.csv": "../../secret.csv",
    }.items():  # fmt: skip
        os.symlink(target, inside / link)  # noqa: PTH211
    (inside / "worded.map.toml").write_text('dictionary = "../secret.csv"')
    (inside / "fine.map.toml").write_text('dictionary = "plain.csv"')
    return DataFolder(inside)


def test_nothing_outside_the_data_folder_is_listed_or_opened(folder):
    names = {export.name for export in folder.exports()}
    assert names == {"plain.csv", "mapped.csv", "worded.csv", "fine.csv", "latest.csv", "omop"}
    assert folder.open("latest.csv") == (folder.path / "latest.csv", None)
    assert folder.open("fine.csv")[1] == folder.path / "fine.map.toml"
    outside = str(folder.path.parent / "secret.csv")
    for name in (
        "../secret.csv",
        outside,
        "link.csv",
        "up/secret.csv",
        "mapped.csv",
        "worded.csv",
        "omop",
        "\0",
    ):
        with pytest.raises(RefusedError, match="outside the data folder"):
            folder.open(name)
    for name in (f"sqlite:///{outside}", "invite", "tls.key", "loop.csv"):
        with pytest.raises((NotFoundError, RefusedError)):
            folder.open(name)
    assert not folder.holds(f"sqlite:///{folder.path}/plain.csv")


def test_a_source_or_a_mapping_from_the_command_line_is_not_read_for_a_page(hospitals, tmp_path):
    table, study = make_people("north"), make_study(["north"])
    for path in (tmp_path / "own.csv", hospitals.data("north") / "new.csv"):
        table.to_csv(path, index=False)
    (tmp_path / "own.map.toml").write_text("")
    hospitals.build(study, {"north": tmp_path / "own.csv"})
    sam = hospitals.visitor("north", "sam")
    assert "did not come from the data folder" in words(sam.submit("/studies/fitness/refresh"), ".bad")
    assert "mapping file lies outside" in words(sam.submit("/studies/fitness/refresh", export="new.csv"))
    hospitals.stop("north")
    with (
        pytest.raises(SetupError, match="holds the node's home"),
        node.serving(hospitals.home("north"), data_folder=tmp_path),
    ):
        pass
    with node.serving(hospitals.home("north")):
        sam = hospitals.visitor("north", "sam")
        assert "has no data folder" in words(sam.submit("/studies/fitness/refresh", export="new.csv"), ".bad")
