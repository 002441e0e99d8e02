"""What a learner is taught with: a row's answer, known by the row's text."""

import hashlib
import unicodedata
from typing import Literal, NamedTuple

Teacher = Literal["known", "model"]


class Example(NamedTuple):
    key: str
    label: str
    measures: bool  # the row was not chosen for being hard, so it may measure the accuracy
    by: Teacher = "known"
    place: str = ""  # such as `line 7`, for the report
    probabilities: list[float] | None = None  # a model's, in the order of the labels


def row_key(text: str) -> str:
    """Copies of a text share it. No spreadsheet takes it for a number, a date or a formula."""
    plain = " ".join(unicodedata.normalize("NFC", text).split())
    return f"key-{hashlib.blake2b(plain.encode(errors='replace'), digest_size=8).hexdigest()}"
