"""What a comparison's rows say: which answers are right, and how much that proves."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from string import ascii_lowercase
from typing import Any, Literal

from typing_extensions import TypedDict

from promptmill.files.jsonl import parse_json
from promptmill.files.records import column_key
from promptmill.files.writer import cell_text
from promptmill.pipeline.checks import with_calls
from promptmill.pipeline.comparison import COLUMNS, Comparison
from promptmill.pipeline.dataset import DatasetSpec
from promptmill.pipeline.judging import JUDGED_COLUMNS, WINNER, Winner
from promptmill.pipeline.labels.accuracy import interval
from promptmill.pipeline.labels.gold import Gold, spelling_key
from promptmill.pipeline.repeats import normalised
from promptmill.pipeline.rows import Cells, clipped
from promptmill.pipeline.templates.template import Template

_SIGNIFICANCE = 0.05
_UNSPACED_LETTER = re.compile("[\u3040-\u30ff\u3400-\u9fff]")  # of Japanese and Chinese
_SIGN_OF_NUMBER = re.compile(r"(?<![\w/])(?:[-−]\d|\d+/\d+(?![\d/]))", re.ASCII)
_SPELT_SIGNS = str.maketrans({"-": "minus_", "−": "minus_", "/": "_over_"})
_WITHOUT_KNOWN_ANSWERS = (
    "Without known answers nothing is scored. A few rows show how the sides differ, but not which is better overall."
)

Match = Literal["exact", "within", "wrong"]


class ComparedAnswer(TypedDict):
    text: str | None  # None if its cell failed
    confidence: float | None  # of a label
    match: Match | None  # None if the row has no known answer


class ComparedRow(TypedDict):
    row: int  # in the input, from 1
    cells: Cells  # those that the prompts show
    known: str | None
    answers: list[ComparedAnswer]
    is_same: bool
    winner: Winner | None  # None without a judge, or if that failed


class Score(TypedDict):
    right: int
    exact: int  # the other right answers hold the known one among more words
    accuracy: float
    interval: tuple[float, float]  # holds the accuracy on all rows, with 95% confidence
    right_alone: int  # rows that the other side got wrong


class Judgement(TypedDict):
    rows: int  # that have a `winner`
    wins: list[int]  # of each side
    ties: int  # in which the judge's choice went with the order
    p_value: float  # of the sign test on the wins
    checked_rows: int  # wins in rows where only one side gave the known answer
    right_rows: int  # those that went to that side


class Scores(TypedDict):
    rows: list[ComparedRow]
    same_rows: int
    known_rows: int
    unmatched_rows: int  # whose known answer is none of the labels
    scores: list[Score] | None
    p_value: float | None  # of the sign test on the rows that only one side got right
    judgement: Judgement | None
    verdict: str


def scores_of(comparison: Comparison, rows: Iterable[tuple[int | None, Cells]]) -> Scores:
    sides = [_Side(spec, COLUMNS[name]) for name, spec in comparison.sides.items()]
    compared = [_compared(sides, (position or 0) + 1, cells) for position, cells in rows]
    known = [row for row in compared if row["answers"][0]["match"]]
    scores = [_score(known, side) for side in range(len(sides))] if known else None
    p_value = sign_test(*(score["right_alone"] for score in scores)) if scores else None
    judgement = _judgement(compared) if comparison.judge else None
    verdicts = [_verdict(scores, len(known))] if scores else []
    verdicts += _judges_verdict(judgement, compared) if judgement else []
    return {
        "rows": compared,
        "same_rows": sum(row["is_same"] for row in compared),
        "known_rows": len(known),
        "unmatched_rows": sum(row["known"] is not None for row in compared) - len(known),
        "scores": scores,
        "p_value": p_value,
        "judgement": judgement,
        "verdict": " ".join(verdicts) or _WITHOUT_KNOWN_ANSWERS,
    }


def sign_test(wins: int, losses: int) -> float:
    """How often two equally good sides would split their disagreements at least this unevenly."""
    tail = sum(math.comb(wins + losses, fewer) for fewer in range(min(wins, losses) + 1))
    return min(1.0, 2 * tail / (1 << wins + losses))


class _Side:
    def __init__(self, spec: DatasetSpec, column: str) -> None:
        self._labels, self._column, self._is_free = spec.label_list, column, not (spec.constraint or spec.tools)
        self.gold = Gold(spec.gold, self._labels) if spec.gold else None
        try:
            templates = [Template(text) for text in (spec.template, spec.system) if text]
        except ValueError:  # one that was accepted then, and is not today
            templates = [Template("{{ row }}")]
        own = [] if spec.template else [spec.prompt_column or "prompt"]
        self._shown_keys = {column_key(name) for name in own + [name for t in templates for name in t.columns]}
        self._shows_all = any(template.reads_whole_row for template in templates)

    def shows(self, column: str) -> bool:
        return column_key(column) in self._shown_keys or (
            self._shows_all and not column.startswith((*COLUMNS.values(), *JUDGED_COLUMNS))
        )

    def can_give(self, known: str) -> bool:
        return not (self._labels and self.gold and self.gold.number_of(known) is None)

    def answer(self, cells: Cells, known: Any) -> ComparedAnswer:
        value = cells.get(self._column)
        text = None if value is None else with_calls(cell_text(value), cells.get(f"{self._column}_tool_calls"))
        match = None if known is None else "wrong" if text is None else self._match(value, text, known)
        return {"text": text, "confidence": cells.get(f"{self._column}_confidence"), "match": match}

    def _match(self, value: Any, text: str, known: Any) -> Match:
        if self._labels and self.gold:
            return "exact" if self.gold.number_of(str(known)) == self._labels.index(text) else "wrong"
        if isinstance(value, dict | list):
            with suppress(ValueError):  # in a table, an object is JSON text
                known = parse_json(known) if isinstance(known, str) else known
            return "exact" if value == known else "wrong"
        said, wanted = _words(text), _words(cell_text(known))
        if not wanted:  # it is only punctuation
            return "exact" if text.strip() == known.strip() else "wrong"
        if said == wanted:
            return "exact"
        is_letter = len(wanted) == 1 and wanted in ascii_lowercase
        is_held = _names_option(text, wanted) if is_letter else f" {wanted} " in f" {said} "
        return "within" if self._is_free and is_held else "wrong"


def _names_option(text: str, letter: str) -> bool:
    """Before another word, "a" or "I" names none."""
    return bool(re.search(rf"(?a)(?<![\w'’.]){letter}(?![ '’.-]?\w)", spelling_key(text.replace("\n", ";"))))


def _words(text: str) -> str:
    """A minus or a fraction's stroke is spelt out as part of its number, so that neither -5 nor 1/5 holds 5."""
    text = _SIGN_OF_NUMBER.sub(lambda number: number[0].translate(_SPELT_SIGNS), spelling_key(text))
    return normalised(_UNSPACED_LETTER.sub(r" \g<0> ", text))


def _compared(sides: list[_Side], number: int, cells: Cells) -> ComparedRow:
    known = gold.value(cells) if (gold := sides[0].gold) else None
    counts = known is not None and any(side.can_give(str(known)) for side in sides)
    a, b = (side.answer(cells, known if counts else None) for side in sides)
    return {
        "row": number,
        "cells": clipped({name: cell for name, cell in cells.items() if any(side.shows(name) for side in sides)}),
        "known": None if known is None else cell_text(known),
        "answers": [a, b],
        "is_same": a["text"] is not None and a["text"] == b["text"],
        "winner": cells.get(WINNER),
    }


def _score(known: list[ComparedRow], side: int) -> Score:
    matches = [(row["answers"][side]["match"], row["answers"][1 - side]["match"]) for row in known]
    right = sum(own != "wrong" for own, _ in matches)
    return {
        "right": right,
        "exact": sum(own == "exact" for own, _ in matches),
        "accuracy": right / len(known),
        "interval": interval(right / len(known), len(known)),
        "right_alone": sum(own != "wrong" and other == "wrong" for own, other in matches),
    }


def _verdict(scores: list[Score], rows: int) -> str:
    a, b = (score["right_alone"] for score in scores)
    too_few = "One known row cannot" if rows == 1 else f"These {rows:,} known rows do not"
    if a == b:
        return f"The sides are level. {too_few} show that they are equally good; more rows may part them."
    p_value = sign_test(a, b)
    split = f"A alone is right in {a:,} of them, and B alone in {b:,}"
    odds = _odds(p_value)
    if p_value >= _SIGNIFICANCE:
        return f"{too_few} show which side is better. {split}, which could well be chance ({odds}). Try more rows."
    return (
        f"{'A' if a > b else 'B'} is probably better on rows like these. {split}, which is seldom chance ({odds}). "
        "If you tried many variants on these rows, confirm it with another seed."
    )


def _judgement(rows: list[ComparedRow]) -> Judgement:
    winners = Counter(row["winner"] for row in rows)
    checked = [
        row["answers"][row["winner"] == "B"]["match"] != "wrong"
        for row in _judged_wins(rows)
        if sum(answer["match"] == "wrong" for answer in row["answers"]) == 1
    ]
    return {
        "rows": len(rows) - winners[None],
        "wins": [winners["A"], winners["B"]],
        "ties": winners["tie"],
        "p_value": sign_test(winners["A"], winners["B"]),
        "checked_rows": len(checked),
        "right_rows": sum(checked),
    }


def _judged_wins(rows: list[ComparedRow]) -> list[ComparedRow]:
    """Not those over an answer that failed or is empty."""
    won = (row for row in rows if row["winner"] in ("A", "B"))
    return [row for row in won if all((answer["text"] or "").strip() for answer in row["answers"])]


def _judges_verdict(judgement: Judgement, rows: list[ComparedRow]) -> Iterator[str]:
    (a, b), ties, odds, won = judgement["wins"], judgement["ties"], _odds(judgement["p_value"]), _judged_wins(rows)
    split = f"The judge prefers A in {a:,} and B in {b:,} of {judgement['rows']:,}"
    if judgement["p_value"] < _SIGNIFICANCE:
        yield f"{split}, which is seldom chance ({odds}): to it, {'A' if a > b else 'B'} is better."
    else:
        yield f"{split}, which does not show that either is better ({odds})."
    if unseen := a + b - len(won):
        yield f"In {unseen:,} of those wins, the other answer failed or is empty."
    if ties:
        advice = " So it mostly goes by position: try a larger judge." * (ties > len(won))
        yield f"In {ties:,}, its choice changed with the order, which is a tie.{advice}"
    lengths = (([len(answer["text"] or "") for answer in row["answers"]], row["winner"] == "B") for row in won)
    longer = sum(own[side] > own[not side] for own, side in lengths)
    if 2 * longer > len(won) and sign_test(longer, len(won) - longer) < _SIGNIFICANCE:
        yield f"It chose the longer answer in {longer:,} of {len(won):,}, as judges tend to."
    if checked := judgement["checked_rows"]:
        yield f"Where only one side is right, it chose that one in {judgement['right_rows']:,} of {checked:,}."
    else:
        yield "Nobody has checked how often it is right."


def _odds(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"
