"""Rows' seeds. Users' datasets rest on these values, so they can never change."""

import hashlib

from promptmill.core.requests import JobRequest

SPREADSHEET_SEEDS = 10**15  # a spreadsheet keeps 15 digits
_JSON_SEEDS = 2**53  # JavaScript and pandas read these back exactly


def seeded(
    request: JobRequest, batch_seed: int | None, position: int, sample: int = 0, below: int = _JSON_SEEDS
) -> JobRequest:
    """The request for the row at `position`, which is its input's answer number `sample`. An input's own seed wins."""
    source, index = (batch_seed, position) if request.seed is None else (request.seed, sample)
    if source is None or (request.seed is not None and sample == 0):
        return request
    digest = hashlib.blake2b(f"{source}:{index}".encode(), digest_size=8).digest()
    return request.model_copy(update={"seed": (int.from_bytes(digest, "big") >> 11) % below})
