import asyncio
import shutil

import pytest

from kinhash.api import exports
from kinhash.hosting.backups.making import back_up
from kinhash.hosting.backups.node import restore
from kinhash.hosting.state import databases
from kinhash_protocol import audit_chain
from kinhash_protocol.errors import RefusedError
from kinhash_server.storage import database, files
from platform_node.storage import schema
from platform_node.studies import sum_session
from tests.kit import eventually, make_people, make_study
from tests.operations.servers import command

pytestmark = pytest.mark.filterwarnings("ignore:No answer from")

SITES = ["north", "south"]
QUICK = make_study(SITES, hashing={"scheme": "paper", "bits": 2}, privacy={"queries_per_day": 2})


@pytest.fixture
def file(tmp_path):
    return tmp_path / "south.backup"


def bring_back(network, file, *, lose_home=False):
    network.stop("south")
    if lose_home:
        shutil.rmtree(network.home("south").path)
    return restore(network.home("south"), file, "tester")


def stored(network, table):
    with databases.looked_at(network.home("south")) as connection:
        return list(database.rows(connection, table))


def status(network):
    return network.stewards["south"].call("status")


def damage_arrays(network):
    for array in network.home("south").path.glob("builds/*/*/*.npy"):
        array.write_bytes(b"")


def restart(network):
    network.start("south")
    eventually(lambda: all(entry["uploaded"] for entry in status(network)["studies"]))


def test_a_lost_node_comes_back_and_remembers_privacy_spent_since(network, file, tmp_path):
    network.build(make_study(SITES))
    home = network.home("south")
    matches = network.site("north").similar("north-0001", k=30)
    reference = matches[matches["site"] == "south"].iloc[0]["reference"]
    patient, filled = network.site("south").resolve(reference), network.site("south").fill()
    (home.path / "policy.toml").write_text("max_total_epsilon = 13")
    back_up(home, file)
    network.build(make_study(SITES, name="later"))
    spent = status(network)["total_epsilon"]
    assert spent > 8

    assert bring_back(network, file, lose_home=True)["studies"] == ["fitness"]
    # The steward's approval is the first thing that the restored node does.
    third = network.offer(make_study(SITES, name="third"))
    make_people("south").to_csv(export := tmp_path / "south.csv", index=False)
    with pytest.raises(RefusedError, match="total epsilon would be"):
        command("node", "approve", "third", "--fingerprint", third, "--data", export, "--home", home.path)
    network.start("south")
    assert status(network)["total_epsilon"] == spent
    eventually(lambda: network.hub.registry.state.serving("later").memberships["south"].has_left)
    assert network.site("south").resolve(reference) == patient
    assert network.site("south").fill().equals(filled)
    again = network.site("north").similar("north-0001", k=30)
    assert again[["site", "similarity"]].equals(matches[["site", "similarity"]])
    log = [audit_chain.Entry(*entry) for entry in network.audit("south")]
    audit_chain.verify(log)
    assert {"restore", "recover approval"} <= {entry.action for entry in log}


@pytest.mark.parametrize("lose_home", [True, False])
def test_an_unfinished_build_is_lost_so_no_mask_is_used_twice(network, file, monkeypatch, lose_home):
    study, contribute = make_study(SITES), sum_session.private_sum.contribute
    made = []

    def back_up_first(part, budget, site, mask_keys, topic, secret):
        """At the worst moment: the keys are agreed, and the first sum is not yet stored."""
        if site == "south":
            made.append((mask_keys["north"], topic))
            if not file.exists():
                back_up(network.home("south"), file)
        return contribute(part, budget, site, mask_keys, topic, secret)

    async def contribute_and_stall(session, *arguments):
        await session._contribute(*arguments)
        await asyncio.Event().wait()

    monkeypatch.setattr(sum_session.private_sum, "contribute", back_up_first)
    network.enrol(*SITES)
    with monkeypatch.context() as stalled:
        stalled.setattr(sum_session.SumSession, "_total", contribute_and_stall)
        fingerprint = network.offer(study)
        for site in SITES:
            network.approve(site, study, fingerprint)
        eventually(lambda: stored(network, schema.builds)[0]["charged"])
        done = bring_back(network, file, lose_home=lose_home)
    (row,) = stored(network, schema.builds)
    assert (done["lost"], row["standing"], row["charged"]) == (["fitness"], "lost", True)
    assert row["secret"] is row["keys"] is None
    assert stored(network, schema.journal) == list((network.home("south").path / "builds").iterdir()) == []

    network.start("south")
    assert status(network)["total_epsilon"] == pytest.approx(8)
    eventually(lambda: "south left: amend" in network.operator.call("status")["studies"][0]["state"])
    network.build(study, command="amend_study")
    assert len(set(made)) == len(made) > 1
    assert status(network)["total_epsilon"] > 11
    assert not network.site("south").similar("south-0001").attrs["missing_sites"]


def test_over_an_existing_home_nothing_later_is_forgotten(network, file):
    withdrawn, later = QUICK.changed(name="withdrawn"), QUICK.changed(name="later")
    for study in (QUICK, withdrawn):
        network.build(study)
    home, steward = network.home("south"), network.stewards["south"]
    back_up(home, file)
    for _ in range(2):
        matches = network.site("north").similar("north-0001", k=50)
    reference = matches[matches["site"] == "south"].iloc[0]["reference"]
    patient = network.site("south").resolve(reference)
    staying = make_people("south").sort_values("id", key=lambda ids: ids != patient).head(20)
    exports.refresh(steward, "fitness", "tester", staying, allow_shorter=True)
    steward.call("withdraw", study="withdrawn", by="tester")
    network.build(later)
    (home.path / "policy.toml").write_text("min_group = 5")
    log, answers = network.audit("south"), stored(network, schema.answers)

    assert bring_back(network, file)["studies"] == ["fitness", "later"]
    assert stored(network, schema.answers) == answers
    assert len(list((home.path / "builds").iterdir())) == 2
    assert (home.path / "policy.toml").read_text() == "min_group = 5"
    restart(network)
    assert network.audit("south")[: len(log)] == log
    assert network.audit("south")[len(log)][3] == "restore"
    records = {entry["study"]: entry["records"] for entry in status(network)["studies"]}
    assert records == {"fitness": 20, "later": 150}  # patients removed since stay removed
    assert network.site("south").resolve(reference) == patient
    assert "south" in network.site("north").similar("north-0001").attrs["missing_sites"]  # the quota is used
    assert not network.site("north", "later").similar("north-0001").attrs["missing_sites"]


def test_a_later_no_to_queries_stands_until_the_steward_says_yes(network, file, tmp_path):
    fingerprint = network.build(QUICK)
    back_up(network.home("south"), file)
    make_people("south").to_csv(export := tmp_path / "south.csv", index=False)
    approve = ["node", "approve", "fitness", "--fingerprint", fingerprint, "--data", export]
    approve += ["--home", network.home("south").path]
    command(*approve, "--no-queries")
    network.stop("south")
    damage_arrays(network)
    assert restore(network.home("south"), file, "tester")["rolled_back"] == ["fitness"]
    restart(network)
    command(*approve)
    assert "south" in network.site("north").similar("north-0001").attrs["missing_sites"]
    command(*approve, "--queries")
    assert not network.site("north").similar("north-0001").attrs["missing_sites"]


def test_a_study_withdrawn_since_is_dropped_at_login_by_a_node_restored_into_an_empty_home(network, file):
    network.build(QUICK)
    back_up(network.home("south"), file)
    network.stewards["south"].call("withdraw", study="fitness", by="tester")
    bring_back(network, file, lose_home=True)
    network.start("south")
    assert status(network)["studies"] == list((network.home("south").path / "builds").iterdir()) == []


def test_damaged_arrays_and_a_damaged_database_are_put_right(network, file):
    network.build(QUICK)
    home = network.home("south")
    back_up(home, file)
    network.build(QUICK.changed(name="later"))
    network.stop("south")
    damage_arrays(network)
    assert restore(home, file, "tester")["lost"] == ["later"]
    restart(network)
    assert not network.site("south").similar("south-0001").attrs["missing_sites"]

    network.stop("south")
    home.database.write_bytes(b"noise" * 1_000)
    assert "is damaged" in command("node", "restore", file, "--home", home.path).stdout
    assert [aside.read_bytes() for aside in home.path.glob("node.damaged-*.db")] == [b"noise" * 1_000]
    restart(network)
    assert not network.site("south").similar("south-0001").attrs["missing_sites"]


def test_a_change_to_an_array_that_still_loads_is_put_right(network, file):
    network.build(QUICK)
    home = network.home("south")
    back_up(home, file)
    network.stop("south")
    array = max(home.path.glob("builds/*/*/*.npy"), key=lambda path: path.stat().st_size)
    array.write_bytes((sound := array.read_bytes())[:-4] + b"rot!")
    assert restore(home, file, "tester")["kept"]
    assert array.read_bytes() == sound


def test_a_restore_that_stops_halfway_changes_nothing_and_can_be_repeated(network, file, monkeypatch):
    network.build(QUICK)
    home, place = network.home("south"), files.put_in_place
    back_up(home, file)
    network.stop("south")
    damage_arrays(network)
    before = [stored(network, table) for table in schema.metadata.sorted_tables]

    def full(*arguments):
        place(*arguments)
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as disk, pytest.raises(OSError, match="No space"):
        disk.setattr(files, "put_in_place", full)
        restore(home, file, "tester")
    assert [stored(network, table) for table in schema.metadata.sorted_tables] == before
    restore(home, file, "tester")
    restart(network)
    assert not network.site("south").similar("south-0001").attrs["missing_sites"]


def test_a_home_that_has_gone_its_own_way_keeps_its_log(network, file, tmp_path):
    network.enrol("south")
    home = network.home("south")
    back_up(home, older := tmp_path / "older")
    study = QUICK.changed(sites=["south"])
    network.approve("south", study, network.offer(study))  # only in the newer backup
    back_up(home, file)
    bring_back(network, older, lose_home=True)
    with pytest.raises(RefusedError, match="each hold events"):
        restore(home, file, "tester")
    assert [row["action"] for row in stored(network, schema.audit)] == ["join", "restore"]


def test_a_node_that_replaces_a_lost_one_takes_over_the_site_s_spent_privacy(network):
    study = make_study(SITES)
    network.build(study)
    network.stop("south")
    shutil.rmtree(network.home("south").path)  # and there is no backup
    network.operator.call("revoke", site="south", by="tester")
    network.enrol("south")
    assert status(network)["problems"] == []
    assert status(network)["total_epsilon"] == pytest.approx(8)
    network.build(study, command="amend_study")
    assert not network.site("south").similar("south-0001").attrs["missing_sites"]


def test_another_node_s_home_is_refused(network, file):
    network.enrol(*SITES)
    back_up(network.home("north"), file)
    with pytest.raises(RefusedError, match=r"holds another node \(site south\)"):
        bring_back(network, file)
    network.start("south")
    assert status(network)["connected"]
