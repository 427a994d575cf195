"""The policy's edges. `tests/federation/test_lifecycle.py` shows each floor at work in a running node."""

import pytest

from kinhash import StudyError
from platform_node.privacy.policy import Policy, PolicyFile
from tests.kit import eventually, make_study

pytestmark = pytest.mark.filterwarnings("ignore:No answer from")


def test_a_study_exactly_at_each_floor_is_allowed_and_one_step_past_it_is_not():
    policy = Policy(max_epsilon=4, max_total_epsilon=10, min_group=10)
    assert policy.objections(make_study(privacy={"epsilon": 4}), 10) == []
    assert len(policy.objections(make_study(privacy={"epsilon": 4.01, "min_group": 9}), 10.01)) == 3
    assert policy.objections(make_study(hashing={"scheme": "paper"}), 99) == []  # it spends nothing


def test_the_smaller_quota_holds():
    assert [Policy(max_queries_per_day=most).quota(make_study()) for most in (None, 0, 7, 500)] == [
        100,
        0,
        7,
        100,
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_epsilom = 1", "did you mean 'max_epsilon'"),
        ("[policy]\nmax_epsilon = 1", "unknown key 'policy'"),
        ("max_epsilon = true", "max_epsilon"),
        ("max_total_epsilon = nan", "max_total_epsilon"),
        ("min_group = 0", "min_group"),
        ("max_epsilon = 1,5", "not valid TOML"),
    ],
)
def test_a_broken_file_allows_nothing_until_it_is_mended(tmp_path, text, message):
    path = tmp_path / "policy.toml"
    file = PolicyFile(path)
    assert file.current() == Policy()
    path.write_text(text)
    for _ in range(2):
        with pytest.raises(StudyError, match=message):
            file.current()
    path.write_bytes("max_epsilon = 2\r\n".encode("utf-8-sig"))  # as Notepad saves it
    assert file.current().max_epsilon == 2


def test_a_link_to_a_missing_file_is_not_taken_for_no_policy(tmp_path):
    (tmp_path / "policy.toml").symlink_to(tmp_path / "unmounted" / "policy.toml")
    with pytest.raises(StudyError, match="links to a file that is missing"):
        PolicyFile(tmp_path / "policy.toml").current()


def test_a_policy_tightened_after_the_approval_stops_the_build_before_any_sum(network):
    study = make_study(["north", "south"])
    network.enrol(*study.sites)
    fingerprint = network.offer(study)
    network.approve("north", study, fingerprint)
    (network.home("north").path / "policy.toml").write_text("max_epsilon = 4")
    network.approve("south", study, fingerprint)
    eventually(lambda: "policy's 4" in network.stewards["north"].call("status")["studies"][0]["state"])
    assert [entry[3] for entry in network.audit("north")] == ["join", "approve"]


def test_declining_queries_and_a_policys_quota_survive_a_restart(network):
    study = make_study(["north", "south", "east"], hashing={"scheme": "paper", "bits": 2})
    network.approve("south", study, network.build(study), answers_queries=False)
    (network.home("east").path / "policy.toml").write_text("max_queries_per_day = 1")
    assert network.site("north").similar("north-0001").attrs["missing_sites"] == ["south"]
    for site in ("south", "east"):
        network.stop(site), network.start(site)
    eventually(lambda: all(node.call("status")["connected"] for node in network.stewards.values()))
    notes = " ".join(network.site("north").similar("north-0001").attrs["notes"])
    assert "south: it declines" in notes and "east: this site has used up its daily quota" in notes
