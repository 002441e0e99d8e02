"""What a verification has found."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Difference(NamedTuple):
    file: str
    row: int | None  # from 1, without a header. A missing row is named by the one that stands in its place.
    message: str


@dataclass
class Findings:
    rows: int = 0
    rows_checked: int = 0
    seed: int | None = None  # of the sample, if there was one
    differences: list[Difference] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)  # any of these withholds the verdict
    notes: list[str] = field(default_factory=list)

    @property
    def is_verified(self) -> bool:
        return self.rows_checked > 0 and not (self.differences or self.unchecked)
