"""The slip behind an error in a recipe's text. A parser reports where it gave up, which can be many lines later."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

import yaml

_MAX_TRIED_CHARS = 300_000  # all the repaired texts of one search, since each is parsed
_MAX_LINE_CHARS = 5_000
_LINES_LOOKED_BACK = 3
_KEY = re.compile(r" *(- +)?[a-z_]+:( |$)")
_VALUE = re.compile(r"( *(?:- +)?(?:\w+: +)?)(\S.*)")
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*+"|(?<!\w)'[^']*+'""")
_COMMENT = re.compile(r"(^|\s)#.*")
_ODD_SPACE = re.compile(r"^[ -]*(\w+:)?[^\S \t]\s*")
_OTHER_SPACES = "it has spaces of another kind, as text from a web page does; type them again"
_STRAY_QUOTE = "a quote is missing, or one inside the text ends it early (write '' inside '…', and \\\" inside \"…\")"
_PLAIN_WORDS = {
    "unknown escape|hexadecimal numbers": "a text with backslashes, such as a pattern, goes in single quotes",
    "found undefined alias '(.*)'": r"*\1 has no &\1 above it; a text that begins with * goes in quotes",
    "found duplicate anchor '(.*?)'": r"&\1 is given twice",
    "single document": "a second recipe begins here; a file holds one",
    "found character '(.)' that cannot start": r"a text that begins with \1 goes in quotes",
    "scanning an (alias|anchor)": "a text that begins with * or & goes in quotes",
    "scanning a block scalar": "the text after | or > begins on the next line, unless it is all in quotes",
    "parsing a flow": "a comma or a bracket is missing, or a text that has one needs quotes",
    "could not find expected ':'": "this line has no colon after its name, or is not indented enough",
    "mapping values are not allowed": "this line is indented too far, or its text has a colon and goes in quotes",
    "block|document start": "this line's indent does not fit the lines above it",
}


class Slip(NamedTuple):
    line: int  # from 1
    cause: str


class Trial(NamedTuple):
    """What a text gives that parses."""

    faults: int  # as a recipe
    field_lines: set[int]


TryOut = Callable[[str], Trial | None]


def slip_behind(lines: list[str], error: yaml.MarkedYAMLError, left_open: yaml.Mark | None, try_out: TryOut) -> Slip:
    """`left_open` is the first quote or bracket that ran on past its own field."""
    said = f"{error.context}, {error.problem}"
    mark = error.context_mark if re.search("simple key|a quoted scalar", said) else error.problem_mark
    at = min(mark.line + 1 if mark else 1, len(lines))
    for number, line in enumerate(lines, 1):
        if line.startswith(("```", "~~~")) or (number == at and line.lstrip().startswith("```") and not left_open):
            return Slip(number, "a Markdown code fence is no part of a recipe; delete it, and any words outside it")
        if at - _LINES_LOOKED_BACK <= number <= at and _ODD_SPACE.match(line[:_MAX_LINE_CHARS]):
            return Slip(number, _OTHER_SPACES)
    if "'\\t'" in said or "\t" in _margin(lines[at - 1]):
        return Slip(at, "it has a tab; use spaces")
    if left_open and left_open.line < at:
        at, opening = left_open.line + 1, (left_open.buffer or "")[left_open.index]
        if opening in "[{":
            return Slip(at, _unpaired(lines[at - 1]) or f"a {opening} is never closed")
        mended = repair(lines, at, try_out, max_faults=0) if lines[at - 1].count(opening) % 2 == 0 else None
        return mended if mended and "goes in quotes" not in mended.cause else Slip(at, "a quote is never closed")
    found = (match.expand(words) for jargon, words in _PLAIN_WORDS.items() if (match := re.search(jargon, said)))
    plain = Slip(at, next(found, error.problem or said))
    if re.search("escape|alias|anchor|single document", said):
        return plain
    if "expected <block end>, but found '<scalar>'" in said and re.search(r"""(: |- )["']""", lines[at - 1]):
        return Slip(at, _STRAY_QUOTE)
    unpaired = Slip(at, cause) if (cause := _unpaired(lines[at - 1])) else None
    mended = repair(lines, at, try_out, max_faults=0 if unpaired else 1)
    return unpaired if unpaired and (not mended or "goes in quotes" in mended.cause) else mended or plain


def repair(lines: list[str], at: int, try_out: TryOut, max_faults: int) -> Slip | None:
    """The one change of layout near a line that leaves the fewest faults, if those are at most `max_faults`."""
    best, chars_left = None, _MAX_TRIED_CHARS
    for index, changed, cause in _repairs(lines, at - 1):
        text = "\n".join([*lines[:index], *changed, *lines[index + len(changed) :]])
        if (chars_left := chars_left - len(text)) < 0:
            break
        trial = try_out(text)
        # A field that has become a line of the text above it is not mended.
        if trial and trial.faults <= max_faults and (index + 1 in trial.field_lines or not _KEY.match(lines[index])):
            best, max_faults = Slip(index + 1, cause), trial.faults - 1
            if not trial.faults:
                break
    return best


def _unpaired(line: str) -> str | None:
    rest = _COMMENT.sub("", _QUOTED.sub("x", line[:_MAX_LINE_CHARS]))
    if '"' in rest or re.search(r"(?<!\w)'|'(?!\w)", rest):
        return _STRAY_QUOTE
    for opening, closing in ("{}", "[]"):
        if surplus := rest.count(opening) - rest.count(closing):
            return f"a {opening} is never closed" if surplus > 0 else f"a {opening} is missing before the {closing}"
    return None


def _repairs(lines: list[str], at: int) -> Iterator[tuple[int, list[str], str]]:
    """Each is a line's index, what replaces the lines from there, and the slip that this would mend."""
    filled = [index for index, line in enumerate(lines) if line.strip() and not line.lstrip().startswith("#")]
    above, below = [index for index in filled if index <= at][::-1], [index for index in filled if index > at]
    widths = [len(_margin(line)) for line in lines]
    suspects = above[: 1 + _LINES_LOOKED_BACK] + below[:1]
    depth = math.inf
    for index in above[1:]:  # the lines that the one before it belongs to
        if widths[index] < depth:
            suspects, depth = [*suspects, index], widths[index]
    suspects += [index for index in below if widths[index] <= widths[at] + 2][:12]
    suspects = list(dict.fromkeys(suspects))
    for index in suspects:
        yield from ((index, [line], cause) for line, cause in _retyped(lines[index]) if line != lines[index])
    if above[1:] and re.fullmatch(r" *- \w+: *", lines[above[1]]) and widths[at] == widths[above[1]] + 2:
        end = next((index for index in below if widths[index] < widths[at]), len(lines))
        yield at, [f"  {line}" for line in lines[at:end]], "a step's fields are indented further than its name"
    # Of two lines that disagree, either could move. The one with an indent of its own is the likelier slip.
    uses = Counter(widths[index] for index in filled)
    for index in sorted(suspects, key=lambda index: (widths[index] % 2 == 0, uses[widths[index]] > 1)):
        yield from _moved(lines, index, filled)


def _retyped(line: str) -> Iterator[tuple[str, str]]:
    if len(line) > _MAX_LINE_CHARS:
        return
    margin, rest = _margin(line), line.strip()
    yield _ODD_SPACE.sub(lambda start: re.sub(r"\s", " ", start[0]), line), _OTHER_SPACES
    yield margin + re.sub(r"^-(?=[\w{])", "- ", rest), "a space is missing after the dash"
    yield margin + re.sub(r"^[–—•*] ", "- ", rest), "an item begins with a plain dash, -"
    yield (
        margin + re.sub(r"^((?:- )?\w+)(?::(?=\S)|：| ?= ?)", r"\1: ", rest),
        "write a colon and a space after the name",
    )
    yield margin + re.sub(r"^((?:- )?[a-z_]+)(?= |$)", r"\1:", rest), "a colon is missing after the name"
    if re.match(r"\{?[a-z_]+:", rest):
        for width in range(max(0, len(margin) - 2), len(margin) + 1):
            yield f"{' ' * width}- {rest}", "a dash is missing; each step or item begins with its own dash"
    if re.match(r"- \w+:", rest):
        for width in (len(margin), len(margin) + 2):
            yield " " * width + rest[2:], "this is a field, so it takes no dash"
    if value := _VALUE.fullmatch(line):
        reason = "begins with a bracket" if value[2][0] in "[{" else "has a colon and a space"
        if (value[2][0] in "[{" and not re.match(r"\[\{|\{\w+:|\[\w+,", value[2])) or re.match(r"\w[^:]*: ", value[2]):
            yield value[1] + "'" + value[2].replace("'", "''") + "'", f"this text goes in quotes, since it {reason}"
    if re.fullmatch("(- )?(prompt|system|context|user|assistant|content):", rest):
        yield f"{line} |", "a text of several lines needs a | after the colon"


def _moved(lines: list[str], index: int, filled: list[int]) -> Iterator[tuple[int, list[str], str]]:
    width, place = len(_margin(lines[index])), filled.index(index)
    widths = {len(_margin(lines[other])) for other in filled} | {width + 2}
    end = next((other for other in filled[place + 1 :] if len(_margin(lines[other])) <= width), len(lines))
    for right in sorted(widths - {width}, key=lambda other: (abs(other - width), other))[:6]:
        cause = f"this line is indented by {width} {'space' if width == 1 else 'spaces'}, and should be by {right}"
        yield index, [" " * right + lines[index][width:]], cause
        if end > index + 1:
            moved = [" " * right + line[width:] if line[:width].strip() == "" else line for line in lines[index:end]]
            yield index, moved, f"{cause}; move those under it too"


def _margin(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]
