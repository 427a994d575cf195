"""Random numbers from AES-CTR.

The same key and label give the same words on every machine and with every NumPy, which is what lets
sites agree on hyperplanes and masks. With a fresh key, it is the secure generator for noise.
"""

import math

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

from platform_node.maths.cells import Floats, Integers


def subkey(key: bytes, label: str) -> bytes:
    """An independent 256-bit key for one purpose."""
    return HKDF(hashes.SHA256(), 32, salt=None, info=f"kinhash/v1/{label}".encode()).derive(key)


class Stream:
    def __init__(self, key: bytes, label: str) -> None:
        self._cipher = Cipher(algorithms.AES(subkey(key, label)), modes.CTR(bytes(16))).encryptor()

    def words(self, *shape: int) -> NDArray[np.uint64]:
        return np.frombuffer(self._cipher.update(bytes(8 * math.prod(shape))), "<u8").reshape(shape)

    def integers(self, bound: int, *shape: int) -> Integers:
        """Whole numbers from 0 to bound - 1."""
        return (self.words(*shape) % np.uint64(bound)).astype(np.int64)

    def uniform(self, *shape: int) -> Floats:
        """Numbers strictly between 0 and 1."""
        return ((self.words(*shape) >> np.uint64(12)) + 0.5) / 2.0**52

    def normal(self, *shape: int) -> Floats:
        """Standard normal numbers (Box-Muller). The last bit can differ between machines."""
        radius, angle = self.uniform(2, *shape)
        normal: Floats = np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * angle)
        return normal
