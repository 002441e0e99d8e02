"""Reads a row's known answer, however it was typed."""

import re
import unicodedata
from collections import Counter
from typing import Any

from promptmill.pipeline.templates.columns import Columns, RowError, is_blank
from promptmill.pipeline.templates.values import as_answer

_WORD_GAP = re.compile(r"[\s_]+|(?<=[^\W\d])-(?=[^\W\d])")
_BITS = {"1": True, "0": False}
_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)[.,]0{1,2}")


class Gold:
    def __init__(self, column: str, labels: list[str]) -> None:
        self.column, self._is_yes_no = column, set(map(spelling_key, labels)) == {"yes", "no"}
        self._numbers = {label: number for number, label in enumerate(labels)}
        keys = Counter(map(spelling_key, labels))
        self._numbers_by_key = {
            spelling_key(label): number for label, number in self._numbers.items() if keys[spelling_key(label)] == 1
        }

    def cell(self, fields: dict[str, Any]) -> str | None:
        """None if the row has no known answer."""
        return None if (value := self.value(fields)) is None else str(value)

    def value(self, fields: dict[str, Any]) -> Any:
        try:
            value = Columns(fields).get(self.column)
        except RowError:  # two of the row's columns could be meant
            return None
        return None if is_blank(value) else value

    def number_of(self, cell: str | None) -> int | None:
        """Which label the cell names, if any."""
        if self._is_yes_no:
            is_yes = _BITS.get(spelling_key(cell or ""), as_answer(cell))
            cell = cell if is_yes is None else "yes" if is_yes else "no"
        return None if cell is None else self._numbers.get(cell.strip(), self._numbers_by_key.get(spelling_key(cell)))


def spelling_key(text: str) -> str:
    """The same for `Card arrival` and `card_arrival`, and for 4 and the 4.0 that a data frame makes of it."""
    text = _WORD_GAP.sub(" ", unicodedata.normalize("NFKC", text).casefold()).strip()
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(text)) else text
