"""Templates that give a value in place of text, and expressions that are true or false of a row."""

import math
import operator
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from promptmill.core.fields import FilledText
from promptmill.core.validation import shown
from promptmill.files.jsonl import parse_json
from promptmill.pipeline.templates.columns import Columns, RowError
from promptmill.pipeline.templates.template import MAX_TEMPLATE_CHARS, Template

_LONE_EXPRESSION = re.compile(r"\s*\{\{-?((?:(?!\{\{|\}\}).)*?)-?\}\}\s*", re.DOTALL)
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_TRUTHS = {"true": 1.0, "false": 0.0}
_MOST_NUMBER_CHARS = 40


class Formula:
    """A template that is only {{ an expression }} gives its value, such as a number or a list. Any other gives text."""

    def __init__(self, source: str) -> None:
        lone = _LONE_EXPRESSION.fullmatch(source)
        self.template = Template(f"{{{{ ({lone[1]}) | tojson }}}}" if lone else source)
        self._is_json = bool(lone)

    def value(self, cells: Mapping[str, Any]) -> Any:
        text = self.template.render_alone(Columns(cells))
        try:
            return parse_json(text) if self._is_json else text
        except ValueError as error:
            raise RowError(f"the template's value cannot be stored: {error}") from None


class Predicate:
    def __init__(self, expression: str) -> None:
        """Raises ValueError."""
        lone = _LONE_EXPRESSION.fullmatch(expression)
        if "}}" in expression and not lone:
            raise ValueError("it takes no braces")
        self.template = Template(f"{{{{ 1 if ({lone[1] if lone else expression}) else 0 }}}}")

    def __call__(self, cells: Mapping[str, Any]) -> bool | None:
        """None if a missing value leaves it open. Raises RowError."""
        cells = {name: _comparable(cell) for name, cell in cells.items()}
        return self.template.render_alone(Columns(cells)) == "1"


def number_in(column: str, cell: Any) -> int | float | None:
    """To rank rows by. None if the cell is missing. Raises RowError."""
    with suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(number := float(cell)):  # a table's numbers are text
            return number
    raise RowError(f"`{column}` must be a number, not {shown(cell)}")


def _comparing(compare: Callable[[Any, Any], bool]) -> Callable[["_Numeral", Any], bool]:
    def method(self: "_Numeral", other: Any) -> bool:
        if isinstance(other, _Numeral) and compare not in (operator.eq, operator.ne):  # 007 and 7 are two codes
            return compare(self.number, other.number)
        if isinstance(other, int | float):
            return compare(self.number, other)
        return compare(self[:], other[:] if isinstance(other, str) else other)  # a slice is plain text

    return method


class _Numeral(str):
    """A table's cells are all text. Beside a number, one that spells a number is that, so `stars == 5` holds of it."""

    number: float
    __eq__, __ne__ = _comparing(operator.eq), _comparing(operator.ne)
    __lt__, __le__ = _comparing(operator.lt), _comparing(operator.le)
    __gt__, __ge__ = _comparing(operator.gt), _comparing(operator.ge)
    __hash__ = str.__hash__

    def __bool__(self) -> bool:
        return self.number != 0


def _comparable(cell: Any) -> Any:
    if not isinstance(cell, str) or len(cell) > _MOST_NUMBER_CHARS:
        return cell
    text = cell.strip().lower()
    if (number := float(text) if _NUMBER.fullmatch(text) else _TRUTHS.get(text)) is None:
        return cell
    numeral = _Numeral(cell)
    numeral.number = number
    return numeral


def _is_condition(expression: str) -> str:
    try:
        Predicate(expression)
    except ValueError as error:
        cause = str(error).partition("of the template: ")[2] or error
        raise ValueError(f"is not an expression such as `score >= 0.8 and label == 'yes'`: {cause}") from None
    return expression


Condition = Annotated[FilledText, Field(max_length=MAX_TEMPLATE_CHARS), AfterValidator(_is_condition)]
