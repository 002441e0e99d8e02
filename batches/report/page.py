"""A batch's report: one HTML file with no scripts or outside links. It reads each row once."""

import random
import re
from collections import Counter
from contextlib import closing
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined, Template

from promptmill.batches.export import ExportOptions
from promptmill.batches.kinds.recipe.export import AccountedRow, RecipeExport
from promptmill.batches.kinds.recipe.kind import RecipeKind
from promptmill.batches.kinds.recipe.reading import ComparisonReport, comparison_report
from promptmill.batches.report.measures import MOST_MEASURES, OPENING_WORDS, Estimate, Measures, is_conversation
from promptmill.core.records import Batch, Json
from promptmill.files.writer import cell_text
from promptmill.ledger.database import Database
from promptmill.pipeline.document import recipe_text
from promptmill.pipeline.judging import JUDGED_COLUMNS
from promptmill.pipeline.rows import value_text
from promptmill.pipeline.spec import Recipe, stored_recipe
from promptmill.pipeline.steps.asking import Asking
from promptmill.pipeline.survey import InputSummary
from promptmill.pipeline.templates.columns import Columns

_KEPT_SAMPLES = 10
_SAMPLES_BY_REASON = 2
_MOST_REASONS = 20
_COMPARED_ROWS = 50
_SHOWN_CELLS = 16
_SHOWN_CHARS = 600
_GROUP_CHARS = 200
_UNSHOWN = ("seed", "logprobs", "prompt_tokens", "completion_tokens", "finish_reason", "closed_early", "p_")
_UNMEASURED = ("seed", "logprobs", "prompt_tokens", "error", "finish_reason", "closed_early", "flaw", "p_")
_UNSEEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


class _Draw:
    """A fair few of any number of rows, the same each time."""

    def __init__(self, most: int) -> None:
        self._most, self._chance, self._drawn = most, random.Random(0), list[Json]()
        self._seen = 0

    def add(self, row: AccountedRow, hidden: set[str]) -> None:
        self._seen += 1
        if (place := self._seen - 1 if self._seen <= self._most else self._chance.randrange(self._seen)) < self._most:
            self._drawn[place : place + 1] = [_sample(row, hidden)]

    def rows(self) -> list[Json]:
        return sorted(self._drawn, key=lambda row: row["number"] or 0)


def report_page(database: Database, batch: Batch, options: ExportOptions, by: str | None) -> str:
    """Of a batch that runs a recipe. Raises RequestError if it has no column `by`."""
    recipe, manifest = stored_recipe(batch.recipe), RecipeKind(batch).manifest(database, options)
    if by:
        recipe.check_grouping(by, InputSummary.of(batch).columns)
    comparison = comparison_report(database, batch) if "compare" in (batch.recipe_state or {}) else None
    marks, hidden = _marks(comparison), _further_columns(recipe, _UNSHOWN)
    unmeasured = _further_columns(recipe, _UNMEASURED)
    measured = ["messages"] if recipe.output and recipe.output.messages else []
    measured += [name for name in recipe.columns_made() if name not in unmeasured]
    if comparison:  # of the judge, only the winner
        measured = [name for name in measured if not name.startswith(JUDGED_COLUMNS[:2])]
    reasons, kept, left_out = Counter[tuple[str, str]](), _Draw(_KEPT_SAMPLES), dict[tuple[str, str], _Draw]()
    with closing(Measures()) as measures:
        kept_rows = 0
        for row in RecipeExport(database, batch, options).accounted_rows():
            # An unwritten text was cut short when it was stored.
            whole = {name: cell for name, cell in row.unwritten.items() if not isinstance(cell, str)} | row.cells
            group = _visible(value_text(Columns(row.unwritten | row.cells).get(by))[:_GROUP_CHARS]) if by else None
            cells = {name: whole[name] for name in measured if name in whole} | marks.get(row.input_row, {})
            measures.add(cells, group, is_kept=not row.reason)
            if row.reason:
                reasons[key := (row.step, row.reason)] += 1
                left_out.setdefault(key, _Draw(_SAMPLES_BY_REASON)).add(row, hidden)
            else:
                kept_rows += 1
                kept.add(row, hidden)
        groups, group_count = measures.kept_shares()
        found = measures.all([group.group for group in groups], measured)
        has_more = measures.has_more
    return _template().render(
        name=(batch.metadata or {}).get("name") or manifest["input"].get("filename") or "Sampled rows",
        manifest=manifest,
        recipe=recipe_text(batch.recipe or {}),
        kept_rows=kept_rows,
        left_out_rows=reasons.total(),
        reasons=[(*key, rows, left_out[key].rows()) for key, rows in reasons.most_common(_MOST_REASONS)],
        more_reasons=len(reasons) > _MOST_REASONS,
        measures=[measure for measure in found if measure.rows or not kept_rows],
        most_measures=MOST_MEASURES if has_more else None,
        opening_words=OPENING_WORDS,
        by=by,
        groups=groups,
        group_count=group_count,
        samples=kept.rows(),
        comparison=comparison,
        compared=_first_differing(comparison),
    )


def _further_columns(recipe: Recipe, names: tuple[str, ...]) -> set[str]:
    """Those whose short names begin so."""
    steps = (named.step for named in recipe.named_steps if isinstance(named.step, Asking))
    return {step.column(name) for step in steps for name in step.further_columns() if name.startswith(names)}


def _marks(comparison: ComparisonReport | None) -> dict[int | None, Json]:
    """By input row, which side is right, as further cells to measure."""
    rows = (row for row in (comparison["rows"] if comparison else ()) if row["answers"][0]["match"])
    return {
        row["row"] - 1: {
            f"Side {side}": "wrong" if answer["match"] == "wrong" else "right"
            for side, answer in zip("AB", row["answers"], strict=True)
        }
        for row in rows
    }


def _first_differing(comparison: ComparisonReport | None) -> list[Any]:
    rows = sorted(comparison["rows"] if comparison else (), key=lambda row: row["is_same"])[:_COMPARED_ROWS]
    return sorted(rows, key=lambda row: row["row"])


def _sample(row: AccountedRow, hidden: set[str]) -> Json:
    """The last cells are the new ones, so a wide row loses its first."""
    cells: list[tuple[str, Any]] = []
    for name, cell in row.cells.items():
        if is_conversation(cell):
            cells += [(f"{name}: {turn['role']}", turn.get("content") or turn) for turn in cell]
        elif cell is not None and name not in hidden:
            cells.append((name, cell))
    shown = [(_short(name), _short(cell)) for name, cell in cells[-_SHOWN_CELLS:]]
    number = None if row.input_row is None else row.input_row + 1
    return {"number": number, "cells": shown, "unshown": len(cells) - len(shown), "detail": row.detail}


def _short(cell: Any) -> str:
    text = _number(cell) if isinstance(cell, float) else cell_text(cell).strip()
    return text if len(text) <= _SHOWN_CHARS else f"{text[:_SHOWN_CHARS]}…"


def _visible(value: Any) -> Any:
    """A control character could hide or reorder the text around it."""
    return _UNSEEN.sub(lambda match: ascii(match[0])[1:-1], value) if type(value) is str else value


def _number(value: float, digits: int = 4) -> str:
    if abs(value) >= 1e15:
        return f"{value:.4g}"
    return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) or value == int(value) else f"{value:.{digits}g}"


def _axis(estimates: list[Estimate]) -> tuple[float, float]:
    """Where it starts, and its length."""
    ends = [end for own in estimates for end in (own.low, own.value, own.high) if end is not None]
    return min(ends), max(ends) - min(ends) or 1


@cache
def _template() -> Template:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, finalize=_visible, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"number": _number, "short": _short, "axis": _axis, "share": "{:.0%}".format}
    environment.filters["width"] = lambda part, whole=1: f"{100 * part / (whole or 1):.2f}%"
    return environment.from_string((files(__package__) / "page.html").read_text("utf-8"))
