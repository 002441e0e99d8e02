"""The jobs of an OpenAI file as the rows of a dataset."""

from collections.abc import Iterator
from functools import cached_property

from promptmill.batches.export import Export, ExportOptions, error_of, error_text
from promptmill.core.outcomes import Completion, RequestError, VectorsOutcome
from promptmill.core.records import Batch, BatchJob, Json
from promptmill.core.requests import JobRequest
from promptmill.ledger import rows
from promptmill.ledger.database import Database
from promptmill.pipeline.checks import REASON_OF_FLAW, flaw_of, schema_in
from promptmill.pipeline.conversations import conversation_of
from promptmill.pipeline.rows import FlawKind
from promptmill.pipeline.steps.asking import USUAL_DETAILS
from promptmill.wire.batch_lines import DECISIONS, EMBEDDINGS, output_line
from promptmill.wire.decisions import decision
from promptmill.wire.embeddings import as_floats, embedding_error


class JobExport(Export):
    """A line for each choice. In JSON, each job is OpenAI's output line instead."""

    def __init__(self, database: Database, batch: Batch, options: ExportOptions) -> None:
        super().__init__(database, batch, options)
        if options.input_rows:
            raise RequestError("`input_rows` does not apply to an OpenAI batch file.", param="input_rows")

    @cached_property
    def columns(self) -> list[str]:
        has_tools = any(job.request.get("tools") for job in self.jobs(logprobs=False))
        reasoning = ["reasoning"] * self._has_reasoning
        return [
            "custom_id",
            "output",
            *["tool_calls"] * has_tools,
            *USUAL_DETAILS,
            *["closed_early"] * has_tools,
            *reasoning,
        ]

    def jobs(self, *, logprobs: bool = True) -> Iterator[BatchJob]:
        """Those that have ended, in input order."""
        return rows.in_input_order(self.database, self.batch.id, self.batch.total, logprobs=logprobs)

    def flaws(self, job: BatchJob) -> list[FlawKind]:
        schema = schema_in(job.request)
        return [flaw for choice in job.choices if job.state == "completed" and (flaw := flaw_of(choice, schema))]

    def dropped_as(self, job: BatchJob) -> str | None:
        return REASON_OF_FLAW[flaws[0]] if self.drops_flaw() and (flaws := self.flaws(job)) else None

    def dataset_rows(self) -> Iterator[Json]:
        kept = (job for job in self.jobs() if not self.dropped_as(job))
        if not (self.options.flat or self.options.schema_columns):
            return (output_line(self.batch.endpoint, job) for job in kept)
        return self._with_schema_columns((line for job in kept for line in self._lines(job)), "output", None)

    def rejected_rows(self) -> Iterator[Json]:
        judged = ((job, self.dropped_as(job) if job.state == "completed" else job.state) for job in self.jobs())
        lines = (line | {"rejected": reason} for job, reason in judged if reason for line in self._lines(job))
        return self._with_schema_columns(lines, "output", None)

    def conversations(self) -> Iterator[Json]:
        usable = (job for job in self.jobs(logprobs=False) if job.state == "completed" and not self.dropped_as(job))
        return (conversation for job in usable for conversation in self._conversations(job))

    @cached_property
    def _has_reasoning(self) -> bool:
        candidates = self.jobs(logprobs=False) if self.batch.reasoning_tokens else ()
        return any(choice.reasoning for job in candidates for choice in job.choices)

    def _conversations(self, job: BatchJob) -> Iterator[Json]:
        outcome = job.result_as(Completion)
        for choice in outcome.choices:
            reasoning = {"reasoning": choice.reasoning} if self._has_reasoning else {}
            yield conversation_of(job.request, outcome.prompt_text, choice.text, choice.tool_calls) | reasoning

    def _lines(self, job: BatchJob) -> Iterator[Json]:
        error = error_text(error_of(job)) if self.options.flat else error_of(job)
        for choice in list(map(vars, job.choices)) or [{"closed_early": False}]:
            found = choice | {
                "custom_id": job.custom_id,
                "output": choice.get("text"),
                "seed": job.seed,
                "error": error,
            }
            tokens = len(choice.get("token_ids", ())) or job.usage.completion_tokens // max(1, len(job.choices))
            found |= {"prompt_tokens": job.usage.prompt_tokens, "completion_tokens": tokens}
            yield {name: found.get(name) for name in self.columns}


class _DecisionExport(JobExport):
    """A line or a conversation for each question."""

    def _conversations(self, job: BatchJob) -> Iterator[Json]:
        requests = JobRequest.model_validate(job.request).for_each_question()
        for request, choice in zip(requests, job.choices, strict=True):
            yield conversation_of(request.model_dump(exclude_unset=True), None, choice.text, None)

    def _lines(self, job: BatchJob) -> Iterator[Json]:
        answers = decision(job, job.fields or {})["answers"] if job.state == "completed" else None
        for number, line in enumerate(super()._lines(job)):
            yield {**line, "question": number, **answers[number]} if answers else line


class _EmbeddingExport(JobExport):
    """A line for each text."""

    @cached_property
    def columns(self) -> list[str]:
        return ["custom_id", "index", "embedding", "prompt_tokens", "truncated", "error"]

    def conversations(self) -> Iterator[Json]:
        raise RequestError("A batch of embeddings holds no conversations.", param="rows", code="invalid_value")

    def _lines(self, job: BatchJob) -> Iterator[Json]:
        blank: Json = dict.fromkeys(self.columns) | {"custom_id": job.custom_id}
        if error := error_of(job):
            error = embedding_error(error)
            yield blank | {"error": error_text(error) if self.options.flat else error}
            return
        outcome = job.result_as(VectorsOutcome)
        truncated = set(outcome.too_long)
        for index, tokens in enumerate(outcome.tokens):
            found = {"embedding": as_floats(outcome.vector(index)), "prompt_tokens": tokens}
            yield blank | found | {"index": index, "truncated": index in truncated}


def export_of(database: Database, batch: Batch, options: ExportOptions) -> JobExport:
    kinds: dict[str, type[JobExport]] = {DECISIONS: _DecisionExport, EMBEDDINGS: _EmbeddingExport}
    return kinds.get(batch.endpoint, JobExport)(database, batch, options)
