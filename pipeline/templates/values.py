"""What a cell counts as: missing, a number, a date, or yes or no, whether it is typed or only spelt as one."""

import math
import operator
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from jinja2 import Undefined

from promptmill.core.validation import shown
from promptmill.pipeline.templates.columns import RowError

Number = int | float
ORDERS: dict[str, Callable[[Any, Any], bool]] = {
    "lt": operator.lt,
    "lteq": operator.le,
    "gt": operator.gt,
    "gteq": operator.ge,
}

_MAX_NUMBER_CHARS = 80
_MAX_EXACT_DIGITS = 15  # of a float
_BOOLEANS = {"true": True, "false": False}
_ANSWERS = dict.fromkeys(("yes", "y", "true", "t", "on"), True) | dict.fromkeys(("no", "n", "false", "f", "off"), False)
_DECIMAL = re.compile(r"([-+]?[0-9]+)\.0*|[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}([,.'\s])[0-9]{3}(\1[0-9]{3})*((?!\1)[,.][0-9]+)?")
_THOUSANDS_OR_FRACTION = re.compile(r"[-+]?[1-9][0-9]{0,2}[,.][0-9]{3}")
_WITH_COMMA = re.compile(r"[-+]?[0-9]*,[0-9]+([eE][-+]?[0-9]+)?")
_ANY_DIGITS = re.compile(r"[-+－＋]?\d+([.,．，٫]\d+)?")
_CODE = re.compile(r"\s*(0[0-9]|\+)")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}(-[0-9]{2}|$)")
_TIME = re.compile(r"[0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)?")
_BEGINS_WITH_DIGITS = re.compile(r"\W{0,3}\d")


def is_missing(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell or cell.isspace()
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def number_in(column: str, cell: Any, *, decimal_comma: bool = False) -> Number | None:
    """None if the cell is missing. Raises RowError."""
    if (number := as_number(cell, decimal_comma)) is not None or is_missing(cell):
        return number
    raise bad_cell(column, cell, _misspelling(cell, decimal_comma) or "is not a number")


def truth_in(column: str, cell: Any, *, decimal_comma: bool = False) -> bool | None:
    """None if the cell is missing. Raises RowError."""
    if (answer := as_answer(cell)) is not None or is_missing(cell):
        return answer
    if isinstance(cell, list | tuple | dict):
        return bool(cell)
    if (number := as_number(cell, decimal_comma)) is None:
        raise bad_cell(column, cell, "is neither yes nor no; compare it, or ask whether it `is defined`")
    if number % 1:
        raise bad_cell(column, cell, "is neither yes nor no; compare it, as in `>= 0.5`")
    return number != 0


def as_number(cell: Any, decimal_comma: bool) -> Number | None:
    """None if it is no number. Integers stay exact."""
    if not isinstance(cell, str):
        if isinstance(cell, float):
            return cell if math.isfinite(cell) else None
        return int(cell) if isinstance(cell, int) else None
    if len(text := cell.strip()) > _MAX_NUMBER_CHARS:
        return None
    if text.isdecimal() and text.isascii():
        return int(text)
    text = text.replace("−", "-")
    if decimal_comma and _WITH_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    elif decimal_comma and _THOUSANDS_OR_FRACTION.fullmatch(text):
        return None
    if not (decimal := _DECIMAL.fullmatch(text)):
        if (grouped := _GROUPED.fullmatch(text)) and not _THOUSANDS_OR_FRACTION.fullmatch(text):
            return as_number(text.replace(grouped[1], "").replace(",", "."), False)
        return int(_BOOLEANS[word]) if (word := text.lower()) in _BOOLEANS else None
    if text[1:].isdecimal() and text[0] != ".":
        return int(text)
    if decimal[1] and len(decimal[1]) > _MAX_EXACT_DIGITS:
        return int(decimal[1])
    return number if math.isfinite(number := float(text)) else None


def as_answer(cell: Any) -> bool | None:
    """None unless it is a word for yes or no."""
    if isinstance(cell, str):
        return _ANSWERS.get(cell.strip().rstrip(".!").lower())
    return cell if isinstance(cell, bool) else None


def as_spelt(cell: Any) -> Any:
    """A number, true or false as a table has it. Anything else stays as it is."""
    return str(cell).lower() if isinstance(cell, Number) else cell


def bad_cell(column: str, cell: Any, fault: str) -> RowError:
    if isinstance(cell, Undefined):
        str(cell)  # raises the error that names it, unless it stands for an `if` without an `else`
        cell = None
    return RowError(f"`{column}` is {shown(cell)}, which {fault}")


class Pair:
    """The two sides of one comparison, by the names that its errors give them. Neither value is missing."""

    def __init__(self, left: str, right: str, decimal_comma: bool) -> None:
        self._left, self._right, self._decimal_comma = left, right, decimal_comma

    def in_order(self, left: Any, right: Any) -> tuple[Any, Any]:
        """Both as one kind of value, for < and >. Raises RowError."""
        comma = self._decimal_comma
        first, second = as_number(left, comma), as_number(right, comma)
        if first is not None or second is not None:
            return number_in(self._left, left, decimal_comma=comma), number_in(self._right, right, decimal_comma=comma)
        if (start := _as_date(left)) and (end := _as_date(right)):
            return start, end
        sides = ((self._left, left), (self._right, right))
        for name, cell in sides:
            if (start or _as_date(right)) and not _as_date(cell):
                raise bad_cell(name, cell, "is not a date such as 2024-01-31")
            if fault := _misspelling(cell, comma) if isinstance(cell, str) else "has no order":
                raise bad_cell(name, cell, fault)
        if _BEGINS_WITH_DIGITS.match(left) and _BEGINS_WITH_DIGITS.match(right):  # by the alphabet, $10 is below $9
            for name, cell in sides:
                if not _TIME.fullmatch(cell):
                    raise bad_cell(name, cell, "is not a number, a date such as 2024-01-31 or a time such as 09:30")
        return left, right

    def are_equal(self, left: Any, right: Any, is_quoted: bool) -> bool:
        """`is_quoted`: the user wrote `right` in quotes, and so means its spelling. Raises RowError."""
        if left == right:
            return True
        if _is_boolean(left) or _is_boolean(right):
            first, second = (self._as_bit(cell) for cell in (left, right))
            return first is not None and first == second
        if (start := _as_date(left)) and (end := _as_date(right)):
            return start == end and len(left) > len("2024-01") < len(right)
        if is_quoted and isinstance(right, str):
            return as_spelt(left) in (right, f"{right}.0")  # pandas makes floats of integers that have a gap
        first, second = as_number(left, self._decimal_comma), as_number(right, self._decimal_comma)
        if (first is None) != (second is None):
            name, cell = (self._left, left) if first is None else (self._right, right)
            if fault := _misspelling(cell, self._decimal_comma):
                raise bad_cell(name, cell, fault)
        if isinstance(left, str) and isinstance(right, str) and (_CODE.match(left) or _CODE.match(right)):
            return False  # 007 and 7 are two codes
        return first is not None and first == second

    def _as_bit(self, cell: Any) -> Number | None:
        return as_number(cell, self._decimal_comma) if (answer := as_answer(cell)) is None else answer


def _is_boolean(cell: Any) -> bool:
    return len(cell) <= len("false") and cell.lower() in _BOOLEANS if isinstance(cell, str) else isinstance(cell, bool)


def _as_date(cell: Any) -> datetime | None:
    if not isinstance(cell, str) or not (date := _DATE.match(cell)):
        return None
    try:
        moment = datetime.fromisoformat(cell.strip() + ("" if date[1] else "-01"))
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _misspelling(cell: Any, decimal_comma: bool) -> str | None:
    """What keeps a text that was meant as a number from being one."""
    if not isinstance(cell, str) or not _ANY_DIGITS.fullmatch(text := cell.strip()):
        return None
    if not text.isascii():
        return "is not a number: write it with the digits 0 to 9"
    if _THOUSANDS_OR_FRACTION.fullmatch(text):
        whole, fraction = re.split("[,.]", text)
        return f"could be {whole}{fraction} or {whole}{',' if decimal_comma else '.'}{fraction}: write one of those"
    if len(text) > _MAX_NUMBER_CHARS:
        return f"is longer than the limit of {_MAX_NUMBER_CHARS} characters for a number"
    return "is not a number: a decimal comma is read only in a file with semicolons, so write a point"
