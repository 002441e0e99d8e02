"""What all steps share. A step holds its fields as the user wrote them, and runs as one or more stages."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field

from promptmill.core.fields import FilledText, Strict
from promptmill.pipeline.cells import Cell
from promptmill.pipeline.rows import Rejection, Row
from promptmill.pipeline.templates.columns import Columns, no_such_column
from promptmill.pipeline.templates.template import Template


class Hold(Enum):
    WAITING = "it is offered again later"
    TAKEN = "the stage keeps it until the round ends"


# None passes the row on. A cell is answered before the row is offered again. Other rows take its place.
Result = None | Rejection | Hold | Cell | Iterator[Row]


class Stage(NamedTuple):
    take: Callable[[Row, bool], Result]  # the flag: every earlier row is past this stage, so it is this one's turn
    release: Callable[[], Iterator[Row]] | None = None  # gives back the rows that it has taken


@dataclass(frozen=True)
class Surroundings:
    """What stages need from the recipe and from the service."""

    seed: int
    model: str
    defaults: dict[str, Any]
    is_dry_run: bool
    variants: dict[str, dict[str, Any]]  # for each model, all about its workers that decides an answer
    count_tokens: Callable[[str], int]  # as the recipe's own model does
    remembered: Callable[[str, Callable[[], Any]], Any]  # a slow function's value, kept with the cells under a key


class Use(NamedTuple):
    field: str  # its path within the step
    column: str | None  # None is the whole row
    is_optional: bool = False


class Step(Strict):
    def reads(self) -> Iterator[Use]:
        return iter(())

    def writes(self) -> Iterator[Use]:
        return iter(())

    def stages(self, around: Surroundings) -> list[Stage]:
        raise NotImplementedError


def uses(field: str, template: Template) -> Iterator[Use]:
    yield from (Use(field, name, name in template.optional) for name in template.columns)
    if template.reads_whole_row:
        yield Use(field, None)


def cell_of(row: Row, column: str) -> Any:
    try:
        return Columns(row.cells)[column]
    except KeyError:
        raise no_such_column(column, row.cells) from None


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Name = Annotated[FilledText, Field(max_length=200)]
OneOrMore = BeforeValidator(_as_list, json_schema_input_type=str | list[str])
