"""Rows' seeds. Users' datasets rest on these values, so they can never change."""

import hashlib

from promptmill.core.requests import JobRequest

SPREADSHEET_SEEDS = 10**15  # a spreadsheet keeps 15 digits
_JSON_SEED_BITS = 53  # JavaScript and pandas read these back exactly


def seeded(request: JobRequest, batch_seed: int | None, position: int) -> JobRequest:
    """The request for the row at `position`. Its own seed wins."""
    if batch_seed is None or request.seed is not None:
        return request
    digest = hashlib.blake2b(f"{batch_seed}:{position}".encode(), digest_size=8).digest()
    return request.model_copy(update={"seed": int.from_bytes(digest, "big") >> (64 - _JSON_SEED_BITS)})
