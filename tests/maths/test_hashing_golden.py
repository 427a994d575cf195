"""Golden vectors. A change here means that nodes of two versions no longer find each other's records."""

import hashlib

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from platform_node.maths.hashing.scheme import scheme_for

from platform_node.maths.hashing.index import Indexer
from platform_node.maths.randomness import Stream, subkey
from tests.maths.searching import KEY, MIXED, comparable, study_of, tuned


def digest(hashed):
    arrays = (array.astype(array.dtype.newbyteorder("<")) for array in comparable(hashed).values())
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


def test_a_token_is_the_start_of_one_aes_block():
    cipher = Cipher(algorithms.AES(subkey(KEY, "hashing/tokens")), modes.ECB()).encryptor()
    block = cipher.update((3).to_bytes(8, "little") + (5).to_bytes(8, "little"))
    assert (
        Indexer(KEY).tokens(3, np.array([5])).tolist()
        == [int.from_bytes(block[:8], "little")]
        == [0x51206A67286F8A9A]
    )


@pytest.mark.parametrize(
    ("population", "dimensions", "expected"),
    [
        (900, 14, "ed53697e8c0045ad"),
        (70_000, 2, "e43623a10ccf90c5"),
        (1e6, 24, "cc11a1768f37f679"),
        (1e7, 64, "5bd12cf9478309ea"),
    ],
)
def test_the_tuned_scheme(population, dimensions, expected):
    points = (4 * Stream(KEY, "golden").uniform(200, dimensions) - 2).repeat(3, axis=0)
    assert digest(tuned(population, dimensions).hash(points)) == expected


@pytest.mark.parametrize(("normalise", "expected"), [(True, "af1d1ee6e9fe11a4"), (False, "ca12883d01984f45")])
def test_the_paper_scheme(normalise, expected):
    cells = Stream(KEY, "golden").uniform(600, 7) * [72, 10, 4, 3, 3, 2, 1] + [18, -5, 0, 0, 0, 0, 0]
    cells[:, 2:6] //= 1
    cells.ravel()[::11] = np.nan
    assert (
        digest(scheme_for(study_of(MIXED, scheme="paper", normalise=normalise), KEY, None).hash(cells))
        == expected
    )
