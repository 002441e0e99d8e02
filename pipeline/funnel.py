"""A recipe's accounts: how many rows entered and left each step, and why the others did not.

A row is counted when it ends, so the accounts never depend on timing, and go on from a checkpoint.
"""

from collections import Counter
from copy import deepcopy
from typing import Any

from typing_extensions import TypedDict

from promptmill.core.records import Json
from promptmill.pipeline.labels.trial import TrialReport
from promptmill.pipeline.plan import Plan
from promptmill.pipeline.rows import Rejection, Row, Spent
from promptmill.pipeline.split_files import SplitFile
from promptmill.pipeline.steps.base import Report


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
    remarks: dict[str, int]  # of rows that went on, such as cut_off, truncated, low_mass and missing_value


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
    tests_by_step: dict[str, TrialReport]
    splits: list[SplitFile]  # with `output.split_by`


_NUMBERS = ("rows_in", "rows_out", "generated", "reused", "prompt_tokens", "completion_tokens")
_CAUSES = ("rejected", "failed", "remarks")


class Funnel:
    def __init__(self, plan: Plan, state: Json) -> None:
        """`state` holds what `accounts` gave at the checkpoint, or nothing."""
        self._plan, self._journeys = plan, Counter[tuple[int, int]]()
        earlier: list[Json] = [*deepcopy(state.get("steps", [])), *[{}] * len(plan.names)]
        self._steps: list[Json] = [
            {"name": name, **dict.fromkeys(_NUMBERS, 0), **own, **{kind: Counter(own.get(kind)) for kind in _CAUSES}}
            for name, own in zip(plan.names, earlier, strict=False)
        ]
        self._errors = {error["code"]: dict(error) for error in state.get("errors", ())}
        self._trials: Json = state.get("trials", {})
        states = state.get("report_states", {})
        reports = ((name, step.report(states.get(name))) for name, step in zip(plan.names, plan.steps, strict=False))
        self._reports: dict[str, Report] = {name: report for name, report in reports if report}

    def count(self, row: Row) -> None:
        """It has ended, or has reached a table."""
        self._journeys[row.counted_from, row.operation] += 1
        for operation, note in row.notes:
            step = self._steps[self._plan.step_of[operation]]
            if isinstance(note, Spent):
                for name in Spent.__slots__:
                    step[name] += getattr(note, name)
            elif isinstance(note, str):
                step["remarks"][note] += 1
            elif isinstance(note, Rejection):
                self._count_cause(step, "failed", note, row)
            else:
                self._reports[step["name"]].add(note)
        if row.rejection:
            self._count_cause(self._steps[self._plan.step_of[row.operation]], "rejected", row.rejection, row)

    def accounts(self) -> Json:
        step_of = self._plan.step_of
        for (first, last), rows in self._journeys.items():
            for operation in range(first, last + 1):  # those at which the rows arrived
                if operation == 0:
                    self._steps[0]["rows_in"] += rows * self._plan.environment.has_input
                elif (step := step_of[operation]) != step_of[operation - 1]:
                    self._steps[step]["rows_in"] += rows
                    self._steps[step - 1]["rows_out"] += rows
        self._journeys.clear()
        return {
            "steps": [step | {kind: dict(step[kind].most_common()) for kind in _CAUSES} for step in self._steps[:-1]],
            "errors": sorted(map(dict, self._errors.values()), key=lambda error: -error["rows"]),
            "reports": {name: report.summary() for name, report in self._reports.items()},
            "trials": self._trials | self._plan.trials,
            "report_states": {name: report.state() for name, report in self._reports.items()},
        }

    def _count_cause(self, step: Json, kind: str, rejection: Rejection, row: Row) -> None:
        step[kind][rejection.reason] += 1
        if rejection.detail or kind == "failed":
            if (code := rejection.code or rejection.reason) not in self._errors:
                line = [f"line {row.origin.line}"] if row.origin else []
                first = ", ".join(line + [step["name"]] * (not (line and self._plan.recipe.leading_step)))
                example = rejection.detail or f"No attempt passed the check `{rejection.reason}`."
                self._errors[code] = {"code": code, "rows": 0, "first": first, "example": example}
            self._errors[code]["rows"] += 1
