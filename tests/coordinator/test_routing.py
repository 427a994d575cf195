"""What the coordinator's merge of the sites' answers lets through to the asker."""

import numpy as np

from coordinator.routing.router import _merge
from kinhash_protocol import limits
from kinhash_protocol.packing import DISTANCE, pack
from kinhash_protocol.v1 import query_pb2 as pb
from tests.kit import make_study


def merged(kind, answers):
    result = pb.Result()
    _merge(make_study(), "asker", pb.Ask(kind=kind, k=50), answers, result)
    return result


def test_the_askers_own_distances_are_no_ruler_for_another_sites():
    def seen(distance, ruler):
        distances = {"asker": ruler, "other": [distance]}
        answers = {
            site: pb.Answer(distances=pack(DISTANCE, own), sealed=[b"x"]) for site, own in distances.items()
        }
        return merged(pb.KIND_SIMILAR, answers).SerializeToString()

    rulers = [np.arange(start, start + 49) for start in range(250, 450, 7)]
    views = [tuple(seen(distance, ruler) for ruler in rulers) for distance in range(300, 428)]
    assert len(set(views)) == 11  # of 128 distances


def test_findings_that_would_overfill_the_result_are_named_and_left_out():
    sealed = [bytes(12 * limits.ITEMS)] * len(limits.NEIGHBOUR_STOPS)
    answer = pb.Answer(distances=pack(DISTANCE, [300] * 5), sealed=sealed)
    result = merged(pb.KIND_NEIGHBOURS, {f"site{number}": answer for number in range(20)})
    assert result.ByteSize() < limits.MESSAGE_BYTES - 1_024
    assert [outcome.absence for outcome in result.outcomes] == [0] * 17 + [pb.ABSENCE_NO_ROOM] * 3
