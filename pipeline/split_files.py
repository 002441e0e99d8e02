"""The files of `output.split_by`. Their values are users' text, so each gets a name that is safe anywhere."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import PurePath

from typing_extensions import TypedDict

from promptmill.pipeline.rows import identity

MAX_SPLITS = 100
MAX_VALUE_CHARS = 200
_NAME_CHARS = 32
_RESERVED = "all"  # by `datasets`


class SplitFile(TypedDict):
    value: str
    name: str  # in its file's name, and for `datasets`
    rows: int


def names_of(values: Iterable[str]) -> dict[str, str]:
    """They differ even where a file system ignores letter case."""
    words = {value: re.findall(r"\w+", unicodedata.normalize("NFKC", value)) for value in values}
    names = {value: "_".join(own)[:_NAME_CHARS] or "blank" for value, own in words.items()}
    uses = Counter([_RESERVED, *map(str.casefold, names.values())])
    return {
        value: name
        if uses[name.casefold()] == 1 or value == name.casefold() != _RESERVED
        else f"{name}_{identity(value)[:8]}"
        for value, name in names.items()
    }


def file_name(output_name: str, split_name: str) -> str:
    """qa.jsonl.gz becomes qa.train.jsonl.gz."""
    plain = PurePath(re.sub(r"(?i)(?<=.)\.gz$", "", output_name))
    return f"{plain.stem}.{split_name}{output_name[len(plain.stem) :]}"
