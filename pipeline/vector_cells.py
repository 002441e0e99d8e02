"""A cell may be a vector: an array of float32. It is stored as bytes, beside the JSON of the other cells."""

import json
from binascii import a2b_base64, b2a_base64
from typing import Any

from promptmill.files.values import as_vector, has_vectors, is_vector

_NUMBER = "<f4"
_SHOWN_NUMBERS = 3


def vectors_among(cells: dict[str, Any]) -> dict[str, Any]:
    return {name: cell for name, cell in cells.items() if is_vector(cell)} if has_vectors(cells) else {}


def to_base64(array: Any) -> str:
    return b2a_base64(array.tobytes(), newline=False).decode()


def from_base64(text: str, number: str = _NUMBER) -> Any:
    return as_vector(a2b_base64(text), number)


def packed(vectors: dict[str, Any]) -> bytes:
    """A line of JSON with the length of each, and then their numbers."""
    lengths = json.dumps({name: len(vector) for name, vector in vectors.items()})
    return b"".join([lengths.encode(), b"\n", *(vector.tobytes() for vector in vectors.values())])


def unpacked(data: bytes) -> dict[str, Any]:
    lengths, _, rest = data.partition(b"\n")
    vectors, numbers = {}, as_vector(rest)
    for name, length in json.loads(lengths.decode()).items():
        vectors[name], numbers = numbers[:length], numbers[length:]
    return vectors


def described(vector: Any) -> str:
    """For reading on a screen."""
    first = ", ".join(f"{number:.4f}" for number in vector[:_SHOWN_NUMBERS].tolist())
    return f"[{first}, …] ({len(vector):,} numbers)"
