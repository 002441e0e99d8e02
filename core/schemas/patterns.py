"""A schema's patterns, rewritten for Rust's regex engine and for llguidance, which has no lookarounds."""

import re
import string
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import jsonschema_rs

# Only lookarounds and backreferences backtrack. A text that needs more steps counts as not matching.
PATTERN_OPTIONS: Any = jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000)

_PIECE = re.compile(
    r"\\(?:[pPxu]\{[^}]*\}|u\w{4}|x\w\w|.)|\[\^\]|\[(?:\[:\w+:\]|\\.|[^\]\\])*\]|\(\?<?[=!]|\(\?[a-z]*:|\{\d*,?\d*\}|.",
    re.DOTALL,
)
_IN_CLASS = re.compile(r"\[:\w+:\]|-?\\[dwsDWS]-?|\\.|\[|&&|~~", re.DOTALL)
_ESCAPE = re.compile(r"\\(?:(u[dD][89a-fA-F][0-9a-fA-F]{2})|.)", re.DOTALL)
_QUANTIFIER = re.compile(r"[*+?]|\{\d+,?\d*\}")
_LONGEST_COPY = 100  # pieces. Copies of copies would grow exponentially.
_LONGEST_EXAMPLE = 1024
_LIKELY_CHARACTERS = "a0A" + string.printable + "é"
_LOOKAROUNDS = ("(?=", "(?!", "(?<=", "(?<!")
_RESPELT = {"[^]": r"[\s\S]", r"\A": "^", r"\Z": "$", r"\z": "$", "{": r"\{", "{}": r"\{\}", r"\0": r"\x00"}


def portable(pattern: str) -> str:
    """The same pattern, without the spellings that JavaScript or Python take and Rust does not."""
    pattern = _ESCAPE.sub(lambda escape: r"\uD7FF" if escape[1] else escape[0], pattern)  # no text holds a surrogate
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
    yield [_whole(pattern)]


def _whole(pattern: str) -> str:
    """Roughly the texts that the pattern matches from end to end."""
    kept, _ = _without_lookarounds(_pieces(pattern))
    return f"^(?:{''.join(piece for piece in kept if piece not in ('^', '$'))})$"


def example(pattern: str) -> str:
    """A short text that the pattern probably matches: first alternatives, and the fewest repetitions."""
    groups: list[list[str]] = [[]]  # the texts of the atoms so far, in each open group
    skipped: list[bool] = [False]  # whether that group is past its first alternative
    previous = ""
    for piece in _without_lookarounds(_pieces(re.sub(r"\(\?(?:[a-z]+\)|P?(<\w+>))", _plain_group, pattern)))[0]:
        atoms = groups[-1]
        if piece.startswith("("):
            groups.append([])
            skipped.append(skipped[-1])
        elif piece == ")" and len(groups) > 1:
            groups.pop(), skipped.pop()
            groups[-1] += [] if skipped[-1] else ["".join(atoms)]
        elif piece == "|" or skipped[-1]:
            skipped[-1] = True
        elif _QUANTIFIER.fullmatch(piece):
            if atoms and not _QUANTIFIER.fullmatch(previous):  # a second one only makes the first lazy
                fewest = int(piece[1:-1].split(",")[0]) if piece[0] == "{" else int(piece == "+")
                atoms[-1] = (atoms[-1] * min(fewest, _LONGEST_EXAMPLE))[:_LONGEST_EXAMPLE]
        elif piece not in ("^", "$"):
            atoms.append(_character(piece))
        previous = piece
    return "".join(groups[0])[:_LONGEST_EXAMPLE]


def _plain_group(opening: re.Match[str]) -> str:
    return "(" if opening[1] else ""


@lru_cache(maxsize=1024)
def _character(piece: str) -> str:
    if len(piece) == 1 and piece != ".":
        return piece
    try:
        return next((character for character in _LIKELY_CHARACTERS + piece if occurs(piece, character)), "")
    except ValueError:
        return ""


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
