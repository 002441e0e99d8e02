"""A batch's ended rows as the rows of a dataset."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property
from typing import IO

from promptmill.batches.stencil import LinesOf, ResultLines, result_file
from promptmill.core.outcomes import Completion, RequestError
from promptmill.core.records import ACCEPTED, Batch, BatchJob, JobError, Json, job_error
from promptmill.files.reader import seekable
from promptmill.files.records import INPUT_ROW, column_key
from promptmill.ledger import files, rows
from promptmill.ledger.database import Database
from promptmill.pipeline.labels.report import LabelCounts, LabelReport
from promptmill.pipeline.planning import InputSummary

ROW_CANCELLED = job_error("The row was cancelled.", "cancelled")


class Export:
    drops_cut_off = False  # whether an answer that reached the token limit is unusable
    _names_input_rows = False

    def __init__(
        self, database: Database, batch: Batch, summary: InputSummary, settings: Json, schema: Json | None = None
    ) -> None:
        """`schema` is the one that every answer follows."""
        self.database, self.batch, self.summary, self.settings, self._schema = (
            database,
            batch,
            summary,
            settings,
            schema,
        )
        self._prefix = summary.prefix
        self._stop = batch.tally.judged if batch.tally and not batch.is_given_up else batch.total

    @cached_property
    def _added(self) -> list[str]:
        return self.summary.added_fields()

    @cached_property
    def columns(self) -> list[str]:
        added = [self._prefix + name for name in self._added]
        if self._reasoning_column:
            added.append(self._reasoning_column)
        return self.summary.columns + added

    @cached_property
    def _reasoning_column(self) -> str | None:
        """There is one if any row has reasoning."""
        candidates = self.rows(logprobs=False) if self.batch.reasoning_tokens else ()
        if any(choice.reasoning for row in candidates for choice in row.choices):
            return free_name(self._prefix + "reasoning", set(map(column_key, self.summary.columns)))
        return None

    def rows(self, *, logprobs: bool = True) -> Iterator[BatchJob]:
        """Those that have ended, in input order, less any that checks have yet to judge."""
        return rows.in_input_order(self.database, self.batch.id, 0, self._stop, logprobs=logprobs)

    def result_file(self, lines_of: LinesOf, *, logprobs: bool = True) -> ResultLines:
        return result_file(self.database, self.batch.id, self._stop, lines_of, logprobs)

    def number_input_rows(self, column: str) -> None:
        raise RequestError("`input_rows` applies only to a recipe.", param="input_rows")

    def typed_input(self, stack: ExitStack) -> IO[bytes] | None:
        """A dataset's Parquet input, if it is still there. From here on, each row says which of its rows it is."""
        with self.database.read() as connection:
            file = files.find(connection, self.batch.input_file_id)
        if not (file and self.batch.dataset is not None and self.summary.format == "parquet"):
            return None
        self._names_input_rows = True
        return seekable(stack.enter_context(files.spooled(self.database, file.id)), stack)

    def own_fields(self, row: BatchJob) -> Json:
        return row.fields or {}

    def place(self, row: BatchJob) -> str:
        return f"line {row.custom_id.split('-')[1]}"

    def answer_fields(self, choice: Json) -> Json:
        return {"output": choice.get("text")}

    def answer_text(self, choice: Json) -> str:
        return str(choice["text"])

    def label_report(self) -> LabelReport | None:
        """Of the usable rows that have the run's own `choices`."""
        if not (choices := self.settings.get("choices")):
            return None
        counts = LabelCounts(choices)
        for row in self.rows(logprobs=False):
            if not self.rejection(row) and row.request.get("choices") == choices:
                for choice in row.choices:
                    counts.add(choice.text, choice.label_mass)
        return counts.report("Try `dataset.labels` in place of `dataset.choices`, with `dataset.calibrate`.")

    def rejection(self, row: BatchJob) -> str | None:
        """Why the row is not a usable example."""
        if self.batch.tally and row.row_index >= self.batch.tally.judged:  # the batch was given up
            return "unchecked" if row.state == "completed" else row.state
        verdict = row.verdict if self.batch.tally else row.state
        if verdict not in (ACCEPTED, "completed"):
            return verdict or row.state
        is_dropped = self.drops_cut_off and any(each.finish_reason == "length" for each in row.choices)
        return "cut_off" if is_dropped else None

    def dataset_rows(self, *, flat: bool, schema_columns: bool = False) -> Iterator[Json]:
        """Without checks, a failed row stays in its place. With `flat`, its error is one line of text."""
        lines = (line for row in self.rows() for line in self.kept_lines(row, flat))
        return self.with_schema_columns(lines) if schema_columns else lines

    def kept_lines(self, row: BatchJob, flat: bool = False) -> Iterable[Json]:
        return () if self.batch.tally and self.rejection(row) else self._lines(row, flat)

    def with_schema_columns(self, lines: Iterator[Json]) -> Iterator[Json]:
        """Adds a column for each field of a JSON answer."""
        properties = dict.fromkeys((self._schema or {}).get("properties", ()))
        columns = set(map(column_key, self.columns))
        for line in lines:
            answer = properties | _as_object(line.get(self._prefix + "output"))
            taken = columns | set(map(column_key, line))
            yield line | {free_name(name, taken): value for name, value in answer.items()}

    def rejected_rows(self, *, flat: bool) -> Iterator[Json]:
        return (line for row in self.rows() for line in self.rejected_lines(row, flat))

    def rejected_lines(self, row: BatchJob, flat: bool = False) -> Iterator[Json]:
        if reason := self.rejection(row):
            name = free_name(self._prefix + "rejected", set(map(column_key, self.summary.columns)))
            yield from (line | {name: reason} for line in self._lines(row, flat))

    def conversations(self) -> Iterator[Json]:
        """The usable rows, in the form that chat fine-tuning takes."""
        for row in self.rows(logprobs=False):
            if not self.rejection(row):
                prompt = row.result_as(Completion).prompt_text or row.request.get("prompt")
                asked = row.request.get("messages") or [{"role": "user", "content": prompt}]
                begun = ""
                if row.request.get("continue_final_message"):
                    asked, begun = asked[:-1], asked[-1]["content"]
                for choice in map(vars, row.choices):
                    reasoning = {"reasoning": choice["reasoning"]} if self._reasoning_column else {}
                    answer = {"role": "assistant", "content": begun + self.answer_text(choice)}
                    calls = {"tool_calls": choice["tool_calls"]} if choice.get("tool_calls") else {}
                    tools = {"tools": row.request["tools"]} if row.request.get("tools") else {}
                    yield {"messages": [*asked, answer | calls], **tools, **reasoning}

    def _lines(self, row: BatchJob, flat: bool) -> Iterator[Json]:
        own = self.own_fields(row) | ({INPUT_ROW: int(row.custom_id.split("-")[1])} if self._names_input_rows else {})
        usage, error = row.usage, error_of(row)
        for choice in list(map(vars, row.choices)) or [{}]:
            added = {
                **self.answer_fields(choice),
                "tool_calls": choice.get("tool_calls"),
                "finish_reason": choice.get("finish_reason"),
                "seed": row.seed,
                "prompt_tokens": usage.prompt_tokens,
                "completion_tokens": len(choice.get("token_ids", ())),
                "error": f"{error['code']}: {error['message']}" if error and flat else error,
                "closed_early": choice.get("closed_early", False),
                "logprobs": choice.get("logprobs"),
            }
            reasoning = {self._reasoning_column: choice.get("reasoning")} if self._reasoning_column else {}
            yield own | {self._prefix + name: added[name] for name in self._added} | reasoning


def error_of(row: BatchJob) -> JobError | None:
    return None if row.state == "completed" else row.error or ROW_CANCELLED


def _as_object(text: object) -> Json:
    try:
        value = json.loads(text) if isinstance(text, str) else None
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def free_name(name: str, taken: set[str]) -> str:
    while column_key(name) in taken:
        name = f"gen_{name}"
    return name
