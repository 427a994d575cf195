"""Golden vectors. A change here means that nodes of two versions no longer find each other's records."""

import hashlib

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from platform_node.maths.hashing.index import Indexer
from platform_node.maths.hashing.paper import PaperScheme
from platform_node.maths.randomness import Stream, subkey
from tests.node.maths.searching import KEY, MIXED, comparable, study_of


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


@pytest.mark.parametrize(("normalise", "expected"), [(True, "af1d1ee6e9fe11a4"), (False, "ca12883d01984f45")])
def test_the_paper_scheme(normalise, expected):
    cells = Stream(KEY, "golden").uniform(600, 7) * [72, 10, 4, 3, 3, 2, 1] + [18, -5, 0, 0, 0, 0, 0]
    cells[:, 2:6] //= 1
    cells.ravel()[::11] = np.nan
    assert (
        digest(PaperScheme(study_of(MIXED, scheme="paper", normalise=normalise), KEY).hash(cells)) == expected
    )
