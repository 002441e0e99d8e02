"""A recipe's accounts: how many rows entered and left each step, and why the others did not."""

from collections import Counter, defaultdict
from typing import Any

from typing_extensions import TypedDict

from promptmill.pipeline.cells import Answer
from promptmill.pipeline.rows import Rejection, Row
from promptmill.pipeline.spec import OUTPUT


class StepAccount(TypedDict):
    name: str
    rows_in: int
    rows_out: int
    generated: int  # cells, with those that failed a check
    reused: int
    prompt_tokens: int  # of both
    completion_tokens: int
    rejected: dict[str, int]
    failed: dict[str, int]  # rows that `keep_failed` let through
    remarks: dict[str, int]  # of rows kept: cut_off, closed_early, truncated, low_mass, empty_cell, empty_answer


class RecipeProgress(TypedDict):
    steps: list[StepAccount]
    rows: int  # written so far
    rejected: int
    failed: int  # with an error, whether they were then rejected or kept
    target: int | None
    input_rows: int  # with a leading `sample`, those that it makes
    input_rows_done: int
    models: list[dict[str, Any]]  # each with the variant that it is pinned to, or nulls until it has a worker
    is_comparison: bool


class Funnel:
    def __init__(self, step_of_stage: list[str], has_input: bool) -> None:
        self._step_of_stage, self._has_input = step_of_stage, has_input
        self.arrivals = [0] * (len(step_of_stage) + 1)  # by stage, as they happen
        self._journeys: Counter[tuple[int, int]] = Counter()  # the first and last stages of the rows that have ended
        self._counts: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self._errors: dict[str, dict[str, Any]] = {}

    def answered(self, row: Row, answer: Answer) -> None:
        cells = self._counts[self._step_of_stage[row.stage], "cells"]
        cells["reused" if answer.is_reused else "generated"] += 1
        for name in ("prompt_tokens", "completion_tokens"):
            cells[name] += answer.fields.get(name, 0)

    def ended(self, row: Row) -> None:
        self._journeys[row.first_stage, row.stage] += 1
        for stage, remark in row.remarks:
            if isinstance(remark, Rejection):
                self._note("failed", stage, remark, row)
            else:
                self._counts[self._step_of_stage[stage], "remarks"][remark] += 1
        if row.rejection:
            self._note("rejected", row.stage, row.rejection, row)

    def _note(self, kind: str, stage: int, rejection: Rejection, row: Row) -> None:
        step, (reason, detail) = self._step_of_stage[stage], rejection
        self._counts[step, kind][reason] += 1
        if detail or kind == "failed":
            first = f"line {row.origin.line}, {step}" if row.origin else step
            example = detail or f"No attempt passed the check `{reason}`."
            self._errors.setdefault(reason, {"code": reason, "rows": 0, "first": first, "example": example})[
                "rows"
            ] += 1

    def rejected(self) -> dict[str, int]:
        by_step = (reasons for (_, kind), reasons in self._counts.items() if kind == "rejected")
        return dict(sum(by_step, Counter[str]()).most_common())

    def errors(self) -> list[dict[str, Any]]:
        return sorted(map(dict, self._errors.values()), key=lambda error: -error["rows"])

    def steps(self, *, is_final: bool) -> list[StepAccount]:
        """The final accounts leave out the rows that were begun beyond a target, as those depend on timing."""
        names, reached = self._step_of_stage, self.arrivals
        if is_final:
            journeys = self._journeys.items()
            reached = [sum(n for (first, last), n in journeys if first <= at <= last) for at in range(len(reached))]
        accounts: list[StepAccount] = []
        for name in dict.fromkeys(name for name in names if name != OUTPUT):
            first, cells = names.index(name), self._counts[name, "cells"]
            accounts.append(
                {
                    "name": name,
                    "rows_in": reached[first] if first or self._has_input else 0,
                    "rows_out": reached[first + names.count(name)],
                    "generated": cells["generated"],
                    "reused": cells["reused"],
                    "prompt_tokens": cells["prompt_tokens"],
                    "completion_tokens": cells["completion_tokens"],
                    "rejected": dict(self._counts[name, "rejected"].most_common()),
                    "failed": dict(self._counts[name, "failed"].most_common()),
                    "remarks": dict(self._counts[name, "remarks"].most_common()),
                }
            )
        return accounts
