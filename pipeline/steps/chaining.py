"""What the steps share that ask a model several times for one cell."""

from collections.abc import Generator
from typing import Any, ClassVar, Self

from pydantic import model_validator

from promptmill.pipeline.prompts import Prompt
from promptmill.pipeline.rows import Rejection, Row
from promptmill.pipeline.steps.asking import Asker, Seeds
from promptmill.pipeline.steps.generate import Generate


class Chaining(Generate):
    UNSUITED: ClassVar[tuple[str, ...]] = (
        *("messages", "conversation", "prompt_column", "find_prompt", "settings_from_columns", "beside", "details"),
        *("replace_final_message", "continue_final_message", "near_duplicates", "logprobs", "tools"),
    )

    @model_validator(mode="after")
    def _takes_its_fields(self) -> Self:
        if unsuited := [name for name in self.UNSUITED if name in self.model_fields_set]:
            raise ValueError(f"`{unsuited[0]}` does not go with this kind of step")
        return self

    def further_columns(self) -> list[str]:
        return [name for name in super().further_columns() if name != "tool_calls"]

    def _together(
        self, ask: Asker, row: Row, asked: list[tuple[Prompt, Seeds]]
    ) -> Generator[Any, Any, list[Row] | Rejection]:
        """Asks for all at once, each in a copy of the row. The row itself gets their flaws and remarks."""
        copies = [Row(dict(row.cells), row.origin, operation=row.operation) for _ in asked]
        runs = [(ask(copy, *own), copy) for copy, own in zip(copies, asked, strict=True)]
        replies: list[Any] = [None] * len(runs)
        while runs:
            cells, waiting = [], []
            for (run, copy), reply in zip(runs, replies, strict=True):
                try:
                    cells.append(run.send(reply))
                    waiting.append((run, copy))
                except StopIteration as end:
                    self._take_over(row, copy)
                    if isinstance(end.value, Rejection):
                        row.cells[self.into] = copy.cells[self.into]
                        return end.value
            runs, replies = waiting, (yield cells) if cells else []
        return copies

    def _take_over(self, row: Row, copy: Row) -> None:
        row.flaws = tuple(dict.fromkeys(row.flaws + copy.flaws))
        row.notes += [note for note in copy.notes if isinstance(note[1], str) and note not in row.notes]
        flaw = row.cells[self.column("flaw")] or copy.cells[self.column("flaw")]
        row.cells |= {name: copy.cells[name] for name in self._columns_by_name.values()} | {self.column("flaw"): flaw}

    def report(self, state: dict[str, Any] | None) -> None:
        return None
