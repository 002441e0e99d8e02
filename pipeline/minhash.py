"""Near-duplicate texts, by MinHash over runs of five characters, with banding to find the candidates."""

import hashlib
import math
import zlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_HASHES = 128
_SHINGLE_CHARS = 5
_SHINGLES_AT_ONCE = 4096
_RECALL = 0.99  # of pairs that are exactly as similar as the threshold
# A band that more texts have than this comes from wording that they all share. Comparing each newcomer with all of
# them would take quadratic time, and a near-duplicate almost always shares one of its rarer bands too.
_BUCKET_TEXTS = 128
_TEXT_BITS = 27
_TEXT_MASK = np.uint64(2**_TEXT_BITS - 1)
_UNSORTED_TEXTS = 256

# Multiply-shift hashing. The constants come from a digest, since NumPy's random streams may change between versions.
_FACTORS, _OFFSETS = np.frombuffer(hashlib.shake_128(b"minhash").digest(16 * _HASHES), "<u8").reshape(2, _HASHES, 1)


class Signed(NamedTuple):
    short: NDArray[np.uint16]
    open_bands: list[int]  # those that have room for it
    like: int | None  # the number of the likest earlier text, if that reaches the threshold


class NearDuplicates:
    """Keeps 256 bytes for each text, and 8 for each of its bands: about 420 in all at a threshold of 0.8."""

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self._band = max(size for size in range(1, 17) if _recall(threshold, size) >= _RECALL)
        self._signatures = bytearray()  # the low 16 bits of each hash
        self._texts = 0
        # An entry is a band's hash, with a text's number in its low bits. Each run is sorted, and larger than the next.
        self._runs: list[NDArray[np.uint64]] = []
        self._unsorted: dict[int, list[int]] = {}

    def signed(self, text: str) -> Signed:
        signature = _signature(text)
        mixed = (signature * (_FACTORS[:, 0] | 1) + _OFFSETS[:, 0])[: _HASHES // self._band * self._band]
        bands = mixed.reshape(-1, self._band).sum(axis=1) & ~_TEXT_MASK
        short = signature.astype(np.uint16)
        sizes, candidates = self._look_up(bands)
        like = None
        if len(candidates):
            others = np.frombuffer(self._signatures, np.uint16).reshape(-1, _HASHES)[candidates]
            shared = (others == short).sum(axis=1, dtype=np.uint8)
            if shared.max() / _HASHES >= self._threshold:
                like = int(candidates[shared == shared.max()].min())
        return Signed(short, bands[sizes < _BUCKET_TEXTS].tolist(), like)

    def add(self, signed: Signed) -> None:
        for band in signed.open_bands:
            self._unsorted.setdefault(band, []).append(self._texts)
        self._signatures += signed.short.tobytes()
        self._texts += 1
        if self._texts % _UNSORTED_TEXTS == 0:
            self._sort()

    def _look_up(self, bands: NDArray[np.uint64]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """How many texts each band has, and all their numbers."""
        recent = [self._unsorted.get(band, ()) for band in bands.tolist()]
        sizes = np.array([*map(len, recent)])
        entries = [np.array([number for numbers in recent for number in numbers], np.uint64)]
        for run in self._runs:
            starts, ends = run.searchsorted(bands), run.searchsorted(bands | _TEXT_MASK)
            sizes += ends - starts
            entries += [
                run[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True) if start < end
            ]
        return sizes, (np.concatenate(entries) & _TEXT_MASK).astype(np.intp)

    def _sort(self) -> None:
        run = np.array([band | number for band, numbers in self._unsorted.items() for number in numbers], np.uint64)
        self._unsorted = {}
        while self._runs and len(self._runs[-1]) <= 2 * len(run):
            run = np.concatenate([self._runs.pop(), run])
        run.sort()
        self._runs.append(run)


def _signature(text: str) -> NDArray[np.uint64]:
    shingles = {text[start : start + _SHINGLE_CHARS] for start in range(max(1, len(text) - _SHINGLE_CHARS + 1))}
    values = np.array([zlib.crc32(shingle.encode(errors="replace")) for shingle in shingles], np.uint64)
    pieces = (values[start : start + _SHINGLES_AT_ONCE] for start in range(0, len(values), _SHINGLES_AT_ONCE))
    signature: NDArray[np.uint64] = (
        np.min([((_FACTORS | 1) * piece + _OFFSETS).min(axis=1) for piece in pieces], 0) >> 32
    )
    return signature


def _recall(similarity: float, band_hashes: int) -> float:
    """The chance that two such texts share a band. `**` could round otherwise on another machine."""
    in_one_band = math.prod([similarity] * band_hashes)
    return 1 - math.prod([1 - in_one_band] * (_HASHES // band_hashes))
