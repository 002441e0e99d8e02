"""The lines that 0.2.0 made of a dataset's jobs each time that it was exported. They must stay the same to the byte."""

from collections.abc import Iterator

from promptmill.files.records import column_key
from promptmill.migrations.one_pipeline.storage import Batch, Job, Json, Storage
from promptmill.pipeline.conversations import conversation_of
from promptmill.pipeline.labels.labeller import shortened
from promptmill.pipeline.steps.asking import Asking
from promptmill.pipeline.steps.decide import Decide
from promptmill.pipeline.translation import free_name

_CANCELLED = {"message": "The row was cancelled.", "type": "invalid_request_error", "param": None, "code": "cancelled"}
_USUAL = ("finish_reason", "seed", "prompt_tokens", "completion_tokens", "error")


class DatasetExport:
    def __init__(self, storage: Storage, batch: Batch, summary: Json, step: Asking) -> None:
        self._storage, self._batch, self._prefix = storage, batch, summary.get("prefix", "")
        is_given_up = any(error["code"] == "internal_error" for error in batch.errors or ())
        self._stop = batch.judged if batch.tally and not is_given_up else batch.total
        self._of_labels = ["output", *summary.get("label_columns", ())]
        self._added = [*self._of_labels, *["tool_calls"] * bool(summary.get("has_tools")), *_USUAL]
        self._added += ["closed_early"] * bool(summary.get("has_constraints") or summary.get("has_tools"))
        self._added += ["logprobs"] * bool(summary.get("has_logprobs"))
        self.columns: list[str] = [*summary.get("columns", ()), *(self._prefix + name for name in self._added)]
        self.reasoning_column = None
        if any(job.choice.get("reasoning") for job in (self.jobs() if self._has_reasoned() else ())):
            taken = set(map(column_key, summary["columns"]))
            self.reasoning_column = free_name(self._prefix + "reasoning", taken)
        self.labeller = step.labeller() if isinstance(step, Decide) else None
        if self.labeller and getattr(step, "calibrate", False):
            completed = (job for job in self.jobs() if job.state == "completed")
            self.labeller.calibrate((job.choice["label_logprobs"], job.fields) for job in completed)

    def jobs(self, *, logprobs: bool = False) -> Iterator[Job]:
        """Those that have ended, less any that checks have yet to judge."""
        return self._storage.ended_jobs(self._stop, logprobs=logprobs)

    def reason(self, job: Job) -> str | None:
        """Why the row is not a usable example."""
        if self._batch.tally and job.row_index >= self._batch.judged:
            return "unchecked" if job.state == "completed" else job.state
        verdict = job.verdict if self._batch.tally else job.state
        return None if verdict in ("accepted", "completed") else verdict or job.state

    def line(self, job: Job) -> Json:
        choice = job.choice
        added = self._answer(choice) | {name: choice.get(name) for name in ("tool_calls", "finish_reason", "logprobs")}
        added |= {"seed": job.seed, "error": error_of(job), "closed_early": choice.get("closed_early", False)}
        added["prompt_tokens"] = job.outcome["usage"]["prompt_tokens"] if job.outcome else 0
        added["completion_tokens"] = len(choice.get("token_ids", ()))
        reasoning = {self.reasoning_column: choice.get("reasoning")} if self.reasoning_column else {}
        return job.fields | {self._prefix + name: added[name] for name in self._added} | reasoning

    def conversation(self, job: Job) -> Json:
        choice = job.choice
        text = self.labeller.verdict(choice["label_logprobs"], {}).label if self.labeller else choice["text"]
        return conversation_of(job.request, job.outcome.get("prompt_text"), text, choice.get("tool_calls"))

    def _answer(self, choice: Json) -> Json:
        if self.labeller is None:
            return {"output": choice.get("text")}
        if choice.get("label_logprobs") is None:
            return dict.fromkeys(self._of_labels)
        verdict = self.labeller.verdict(choice["label_logprobs"], {})  # without cells, no known answer wins
        cells = (verdict.output, verdict.confidence, verdict.decision.mass, *verdict.decision.probabilities)
        return dict(zip(self._of_labels, map(shortened, cells), strict=True))

    def _has_reasoned(self) -> bool:
        return bool(self._storage.run("SELECT reasoning_tokens FROM batches WHERE id = :batch").scalar_one())


def error_of(job: Job) -> Json | None:
    return None if job.state == "completed" else job.error or _CANCELLED
