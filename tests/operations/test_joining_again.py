import shutil

import pytest

from kinhash.hosting import node
from kinhash_protocol.errors import RefusedError
from platform_node.network import joining
from tests.kit import Network, eventually, make_study

SITES = ["north", "south"]


def test_after_a_new_invite_a_copy_of_the_old_home_stays_out_and_the_ledger_is_kept(network):
    study, home = make_study(SITES), network.home("south")
    network.build(study)
    network.stop("south")
    shutil.copytree(home.path, network.home("copy").path)
    network.operator.call("revoke", site="south", by="tester")

    network.enrol("south")
    network.start("copy")
    assert "has revoked it" in network.stewards["copy"].call("status")["problems"][0]
    status = network.stewards["south"].call("status")
    assert (status["connected"], status["studies"]) == (True, [])
    assert status["total_epsilon"] == pytest.approx(8)
    assert list((home.path / "builds").iterdir()) == []
    network.build(study, command="amend_study")
    assert not network.site("north").similar("north-0001").attrs["missing_sites"]


def test_a_join_that_is_refused_repeated_or_for_another_coordinator_costs_no_study(network, tmp_path):
    home, replaced, invite = network.home("south"), network.invite("south"), network.invite("south")
    node.join(home, invite, "tester")
    network.start("south")
    network.build(make_study(["south"], hashing={"scheme": "paper"}))
    network.stop("south")

    node.join(home, invite, "tester")
    with pytest.raises(RefusedError, match="does not know this invite"):
        node.join(home, replaced, "tester")
    with Network(tmp_path / "other") as other, pytest.raises(RefusedError, match="its own --home"):
        node.join(home, other.invite("south"), "tester")
    network.start("south")
    status = network.stewards["south"].call("status")
    assert (status["connected"], status["studies"][0]["state"]) == (True, "ready")


def test_a_second_join_that_dies_before_the_reply_can_be_repeated(network, monkeypatch):
    home, send = network.home("south"), joining._send
    node.join(home, network.invite("south"), "tester")
    network.operator.call("revoke", site="south", by="tester")
    invite = network.invite("south")

    async def send_and_die(*arguments):
        await send(*arguments)
        raise OSError("killed")

    with monkeypatch.context() as crash, pytest.raises(OSError, match="killed"):
        crash.setattr(joining, "_send", send_and_die)
        node.join(home, invite, "tester")
    node.join(home, invite, "tester")
    network.start("south")
    eventually(lambda: "south" in network.hub.presence.streams)
