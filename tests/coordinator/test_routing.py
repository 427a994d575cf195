"""Whom the coordinator asks, and what it passes on."""

import pytest

from coordinator.routing.router import _add_answers, _plan
from coordinator.storage.merged_tables import MergedTables
from coordinator.storage.state import Build, Membership
from kinhash_protocol import limits
from kinhash_protocol.errors import RefusedError
from kinhash_protocol.manifest import Manifest
from kinhash_protocol.packing import COUNT, NO_INDEX, WORD, pack
from kinhash_protocol.v1 import query_pb2 as pb
from kinhash_protocol.v1.identity_pb2 import Member
from tests.coordinator.test_merged import runs
from tests.kit import make_study

UPLOADS = {"asker": {1: 5}, "declining": {}, "far": {9: 4}, "near": {1: 2, 2: 7}}


def plan(kind, tokens=(1, 2), sites=UPLOADS):
    manifest = Manifest.draw_up(make_study(list(UPLOADS)), [Member(site=site) for site in UPLOADS], 1)
    parts = {
        site: Membership(True, False, "a" if own else NO_INDEX, None, 0, 0) for site, own in UPLOADS.items()
    }
    build = Build(manifest, 2, "", parts, MergedTables({site: runs(own) for site, own in UPLOADS.items()}, 1))
    ask = pb.Ask(query_id=bytes(16), kind=kind, tokens=pack(WORD, tokens), sealed=dict.fromkeys(sites, b""))
    return _plan(build, "asker", ask)


def test_a_private_search_is_answered_from_the_merged_tables_and_asks_nobody():
    route = plan(pb.KIND_COUNTS)
    assert not route.candidates
    assert {each.site: each.absence or each.counts for each in route.result.outcomes} == {
        "declining": pb.ABSENCE_DECLINED,
        "far": pack(COUNT, [0, 0]),
        "near": pack(COUNT, [2, 7]),
    }


def test_each_kind_goes_only_to_the_sites_that_it_needs():
    assert list(plan(pb.KIND_GROUPS).candidates) == ["near"]
    assert list(plan(pb.KIND_EXACT, ()).candidates) == ["far", "near"]
    assert list(plan(pb.KIND_REFERRAL, (), ["declining", "nobody"]).candidates) == ["declining"]


@pytest.mark.parametrize(("kind", "tokens"), [(pb.KIND_SIM_SET, [1]), (1, [1]), (pb.KIND_COUNTS, [1, 1])])
def test_another_schemes_kind_or_a_repeated_token_is_refused(kind, tokens):
    with pytest.raises(RefusedError):
        plan(kind, tokens)


def test_findings_that_would_overfill_the_result_are_named_and_left_out():
    answers = {f"site{number}": pb.Answer(sealed=bytes(limits.FINDINGS_BYTES)) for number in range(10)}
    result = pb.Result(outcomes=[pb.Outcome(site=site) for site in answers])
    _add_answers(result, answers)
    assert result.ByteSize() < limits.MESSAGE_BYTES - 1_024
    assert [outcome.absence for outcome in result.outcomes] == [0] * 8 + [pb.ABSENCE_NO_ROOM] * 2
