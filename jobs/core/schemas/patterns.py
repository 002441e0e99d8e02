"""A schema's patterns, rewritten for Rust's regex engine and for llguidance, which has no lookarounds."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import jsonschema_rs

# Only lookarounds and backreferences backtrack. A text that needs more steps counts as not matching.
PATTERN_OPTIONS: Any = jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000)

_PIECE = re.compile(
    r"\\[pPxu]\{[^}]*\}|\\.|\[\^\]|\[(?:\[:\w+:\]|\\.|[^\]\\])*\]|\(\?<?[=!]|\(\?[a-z]*:|\{\d*,?\d*\}|.", re.DOTALL
)
_IN_CLASS = re.compile(r"\[:\w+:\]|-?\\[dwsDWS]-?|\\.|\[|&&|~~", re.DOTALL)
_QUANTIFIER = re.compile(r"[*+?]|\{\d+,?\d*\}")
_LONGEST_COPY = 100  # pieces. Copies of copies would grow exponentially.
_LOOKAROUNDS = ("(?=", "(?!", "(?<=", "(?<!")
_RESPELT = {"[^]": r"[\s\S]", r"\A": "^", r"\Z": "$", r"\z": "$", "{": r"\{", "{}": r"\{\}", r"\0": r"\x00"}


def portable(pattern: str) -> str:
    """The same pattern, without the spellings that JavaScript or Python take and Rust does not."""
    return "".join(map(_portable_piece, _PIECE.findall(pattern)))


def _portable_piece(piece: str) -> str:
    if piece in _RESPELT:
        return _RESPELT[piece]
    if piece.startswith("{,"):
        return "{0" + piece[1:]
    if piece.startswith("[") and len(piece) > 1:
        return "[" + _IN_CLASS.sub(lambda found: _portable_member(found[0]), piece[1:])
    return _portable_escape(piece)


def _portable_member(member: str) -> str:
    if member in ("[", "&&", "~~"):
        return "".join("\\" + character for character in member)
    if member[0] == "-" or (member[-1] == "-" and len(member) > 2):  # as in [\w-.], where it makes no range
        return member.replace("-", r"\-")
    return r"\x08" if member == r"\b" else _portable_escape(member)


def _portable_escape(piece: str) -> str:
    is_needless = len(piece) == 2 and piece[0] == "\\" and not (piece[1].isascii() and piece[1].isalnum())
    return piece[1] if is_needless and piece[1] not in r"\.+*?()|[]{}^$-&~" else piece


def readings(pattern: str) -> Iterator[list[str]]:
    """Lists of patterns that the grammar may enforce in this one's place, the best first.

    What they let through wrongly is caught by the check of the answer.
    """
    kept, lookaheads = _without_lookarounds(_pieces(pattern))
    plain = "".join(kept)
    # Whoever writes \d{4}-\d\d means the whole value, though JSON Schema would allow any text around it.
    if not {"^", "$"} & set(kept) and any(map(_QUANTIFIER.fullmatch, kept)):
        yield [f"^(?:{plain})$", *lookaheads]
    yield [plain, *lookaheads]
    yield [whole(pattern)]


def whole(pattern: str) -> str:
    """Roughly the texts that the pattern matches from end to end."""
    kept, _ = _without_lookarounds(_pieces(pattern))
    return f"^(?:{''.join(piece for piece in kept if piece not in ('^', '$'))})$"


def _pieces(pattern: str) -> list[str]:
    """Without word boundaries. A backreference becomes a copy of its group."""
    pieces: list[str] = []
    groups: dict[str, list[str]] = {}
    opened: list[tuple[int, int]] = []  # each open group's number, or 0, and its first piece
    count = 0
    for piece in _PIECE.findall(pattern):
        if piece.startswith("("):
            count += piece == "("
            opened.append((count if piece == "(" else 0, len(pieces)))
        elif piece == ")" and opened:
            number, start = opened.pop()
            groups[rf"\{number}"] = ["(?:", *pieces[start + 1 : start + _LONGEST_COPY], ")"]
        pieces += [] if piece in (r"\b", r"\B") else groups.get(piece, [piece])
    return pieces


def _without_lookarounds(pieces: list[str]) -> tuple[list[str], list[str]]:
    """What remains, and the lookaheads at the start as patterns of their own."""
    kept: list[str] = []
    lookaheads: list[str] = []
    inside: list[str] = []
    depth = 0
    for piece in pieces:
        if not inside and piece not in _LOOKAROUNDS:
            kept.append(piece)
            continue
        inside.append(piece)
        depth += piece.startswith("(") - (piece == ")")
        if depth == 0:
            if inside[0] == "(?=" and kept in ([], ["^"]):
                lookaheads.append(f"^(?:{''.join(_without_lookarounds(inside[1:-1])[0])})")
            inside = []
    return kept, lookaheads


def occurs(pattern: str, text: str) -> bool:
    return _validator(pattern).is_valid(text)


@lru_cache(maxsize=256)
def _validator(pattern: str) -> jsonschema_rs.Draft202012Validator:
    return jsonschema_rs.Draft202012Validator({"pattern": pattern}, pattern_options=PATTERN_OPTIONS)
