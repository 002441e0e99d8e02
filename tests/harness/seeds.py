"""Seeds for tests that share a service, and must not find each other's cells in its cache."""

import os
import zlib
from collections import Counter

_CALLS = Counter()


def own_seed():
    """Another at each call, and the same on every run of the test."""
    _CALLS[test := os.environ["PYTEST_CURRENT_TEST"]] += 1
    return zlib.crc32(f"{test} {_CALLS[test]}".encode())
