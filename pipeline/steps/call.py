"""`call` and `check`: the user's own functions. The service knows only their names, and its client runs them."""

from collections.abc import Generator, Iterator
from typing import Annotated, Any

from pydantic import Field

from promptmill.core.fields import FilledText, OneOrMore
from promptmill.files.values import as_json
from promptmill.pipeline.cells import Answer, Call
from promptmill.pipeline.rows import Cells, Rejection, Row
from promptmill.pipeline.steps.base import Context, Name, Operation, Run, Step, Use, are_skipped, skip

FUNCTION_FAILED = "function_failed"

FunctionName = Annotated[FilledText, Field(max_length=1000)]
FunctionNames = Annotated[list[FunctionName], OneOrMore, Field(max_length=32)]


class CallStep(Step):
    """Puts what your own Python function returns for the row in a new column. Only `run` and Python can do this."""

    function: FunctionName = Field(description="As in checks.py:price. It takes the row as a dict.")
    into: Name = Field(description="The new column.")
    columns: Annotated[list[Name], OneOrMore] = Field([], description="Give it only these. Default: all.")

    def reads(self) -> Iterator[Use]:
        yield from [Use("columns", column) for column in self.columns] or [Use("columns", None)]

    def writes(self) -> Iterator[Use]:
        yield Use("into", self.into)

    def functions(self) -> Iterator[tuple[str, str]]:
        yield "function", self.function

    @property
    def has_cells(self) -> bool:
        return True

    def rows_made(self) -> int:
        return 1

    def operations(self, context: Context) -> list[Operation]:
        def run(row: Row) -> Run:
            if are_skipped(row, self.columns):
                yield skip(row, [self.into])
                return
            cells = {name: row.cell(name) for name in self.columns} if self.columns else row.cells
            answer: Answer = yield _call(self.function, cells, is_check=False)
            if answer.error:
                row.rejected(FUNCTION_FAILED, answer.error["message"])
            else:
                row.cells[self.into] = answer.returned
            yield row

        return [*context.limit(lambda row: not are_skipped(row, self.columns)), run]


def refusal(checks: list[str], value: Any, cells: Cells | None) -> Generator[Call, Answer, Rejection | None]:
    """By the first check that the answer fails."""
    for name in checks:
        answer = yield _call(name, value, *[cells] * (cells is not None), is_check=True)
        if answer.error:
            return Rejection(FUNCTION_FAILED, answer.error["message"])
        if not answer.returned:
            return Rejection(f"check:{name.rpartition(':')[2]}")
    return None


def _call(function: str, *arguments: Any, is_check: bool) -> Call:
    return Call("", {"function": function, "arguments": as_json(arguments), "is_check": is_check})
