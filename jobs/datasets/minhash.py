"""Near-duplicate texts, by MinHash over runs of five characters, with banding to find the candidates."""

import hashlib
import zlib

import numpy as np
from numpy.typing import NDArray

_HASHES = 128
_SHINGLE_CHARS = 5
_RECALL = 0.99  # of pairs that are exactly as similar as the threshold

# Multiply-shift hashing. The constants come from a digest, since NumPy's random streams may change between versions.
_FACTORS, _OFFSETS = np.frombuffer(hashlib.shake_128(b"minhash").digest(16 * _HASHES), "<u8").reshape(2, _HASHES, 1)


class NearDuplicates:
    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self._band = max(size for size in range(1, 17) if 1 - (1 - threshold**size) ** (_HASHES // size) >= _RECALL)
        self._buckets: dict[bytes, list[int]] = {}
        self._signatures: list[NDArray[np.uint32]] = []

    def add_if_new(self, text: str) -> bool:
        """False if the estimated Jaccard similarity to an earlier text reaches the threshold."""
        signature = _signature(text)
        starts = range(0, _HASHES - self._band + 1, self._band)
        bands = [bytes([start]) + signature[start : start + self._band].tobytes() for start in starts]
        if candidates := {index for band in bands for index in self._buckets.get(band, ())}:
            others = np.stack([self._signatures[index] for index in candidates])
            if (others == signature).mean(axis=1).max() >= self._threshold:
                return False
        for band in bands:
            self._buckets.setdefault(band, []).append(len(self._signatures))
        self._signatures.append(signature)
        return True


def _signature(text: str) -> NDArray[np.uint32]:
    shingles = {text[start : start + _SHINGLE_CHARS] for start in range(max(1, len(text) - _SHINGLE_CHARS + 1))}
    values = np.array([zlib.crc32(shingle.encode(errors="replace")) for shingle in shingles], np.uint64)
    signature: NDArray[np.uint32] = (((_FACTORS | 1) * values + _OFFSETS) >> 32).min(axis=1).astype(np.uint32)
    return signature
