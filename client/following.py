"""Following a batch or a job to its end."""

import time
from collections import deque

from promptmill.client.connection import Client, Object, batch_path, is_batch, job_path
from promptmill.client.errors import BadInput, NoService
from promptmill.client.functions.calling import Caller
from promptmill.client.functions.loading import Functions
from promptmill.client.reporting import duration
from promptmill.core.process.troubles import WAITS_FOR_CLIENT
from promptmill.core.records import ENDED_STATES, ENDED_STATUSES
from promptmill.pipeline.checks import REASON_OF_FLAW
from promptmill.pipeline.steps.learning import CANNOT_LEARN

_POLL_S = 0.5
_LONG_POLL_S = 30
_WORKER_POLL_S = 2
_RATE_LOOKS = 15
_THINKS_BY_DEFAULT = (
    "This model reasons before it answers. That often takes hundreds of tokens a row, which cost time and count "
    "against `dataset.max_tokens`. Set `dataset.thinking` to off, or to a number of tokens."
)


def until_ended(client: Client, found: Object) -> Object:
    if is_batch(found["id"]):
        return follow(client, found)
    while found["status"] not in ENDED_STATES:
        found = client.get(job_path(found["id"]), wait=_LONG_POLL_S)
    return found


def follow(
    client: Client, batch: Object, *, warn_of_thinking: bool = False, functions: Functions | None = None
) -> Object:
    """Reports progress, and runs the batch's calls, until it has ended. Raises BadInput if its file was refused."""
    caller = Caller(client, batch["id"], functions) if functions else None
    workers, has_told_failure = _Workers(client, None if client.is_private else batch["model"], warn_of_thinking), False
    told_stall = None
    with client.reporter.progress() as show:
        while batch["status"] not in ENDED_STATUSES:
            doing = batch["status"]
            if doing == "in_progress" and batch["recipe"] and not batch["recipe"]["models"]:
                doing = ", ".join(pace(batch)) or "starting"
            elif doing == "in_progress":
                doing = workers.look() or ", ".join(pace(batch, workers.tokens_per_s)) or "generating"
                if batch["request_counts"]["failed"] and not has_told_failure:
                    has_told_failure = True
                    _tell_first_failure(client, batch)
            # A private service knows more of its own workers than the batch does.
            stall = batch["stall"]
            if stall and not (
                (caller and stall["code"] == WAITS_FOR_CLIENT) or client.is_starting() or client.trouble()
            ):
                doing = f"waiting: {stall['message']}"
                if stall["code"] != told_stall:
                    told_stall = stall["code"]
                    client.reporter.note(stall["message"])
            _tell_notices(client, [batch])
            show(*rows_done(batch), doing)
            if caller:
                caller.take_turn()
            batch = client.get(batch_path(batch["id"]), wait=0 if caller else _POLL_S)
    refuse_if_failed(batch)
    _tell_notices(client, [batch])
    if batch["status"] == "failed":
        client.reporter.note(" ".join([*error_lines(batch), "The finished rows are kept."]))
    if warn_of_thinking:
        workers.look()  # a short batch can end before the first look
    return batch


class _Workers:
    def __init__(self, client: Client, model: str | None, warn_of_thinking: bool) -> None:
        self._client, self._model, self._warn_of_thinking = client, model, warn_of_thinking
        self._looked_at = 0.0
        self._counts: deque[tuple[float, int]] = deque(maxlen=_RATE_LOOKS)

    def look(self) -> str:
        """Passes on their notices, and says what they are waiting for, if anything."""
        if trouble := self._client.trouble():
            self._client.reporter.note(f"{trouble} The run goes on when that is mended.")
            return f"waiting: {trouble}"
        if self._counts and time.monotonic() - self._looked_at < _WORKER_POLL_S:
            return ""
        workers, self._looked_at = workers_for(self._client, self._model), time.monotonic()
        _tell_notices(self._client, workers)
        if self._warn_of_thinking:
            tell_of_thinking(self._client, workers)
        tokens = sum(worker["load"].get("generated_tokens", 0) for worker in workers)
        if not workers or (self._counts and tokens < self._counts[-1][1]):  # one has been restarted
            self._counts.clear()
        if workers:
            self._counts.append((self._looked_at, tokens))
        return "" if workers else _idle_text(self._client)

    @property
    def tokens_per_s(self) -> float | None:
        """Known before any row has ended, but the batch's own only if the workers do nothing else."""
        if not self._client.is_private or len(self._counts) < 2:
            return None
        (start, before), (end, after) = self._counts[0], self._counts[-1]
        return (after - before) / (end - start)


def wait_until_started(client: Client) -> None:
    """For a private service to load its models."""
    with client.reporter.progress() as show:
        while client.is_starting():
            show(0, 0, _idle_text(client))
            time.sleep(0.05)


def wait_for_workers(client: Client, model: str) -> list[Object]:
    wait_until_started(client)
    if not (workers := workers_for(client, model)):
        raise NoService(f"No worker at {client.url} serves {model}, so there is nothing to time.")
    _tell_notices(client, workers)
    return workers


def tell_of_thinking(client: Client, workers: list[Object]) -> None:
    if any(worker["thinks_by_default"] for worker in workers):
        client.reporter.note(_THINKS_BY_DEFAULT)


def _tell_notices(client: Client, workers_or_batches: list[Object]) -> None:
    for found in workers_or_batches:
        for notice in found["notices"]:
            client.reporter.note(notice)


def _tell_first_failure(client: Client, batch: Object) -> None:
    """While there is still time to stop a run in which every row will fail alike."""
    for row in client.get(f"{batch_path(batch['id'])}/rows", status="failed", limit=1)["data"]:
        client.reporter.note(f"A row failed, and the others go on. {row['error']['code']}: {row['error']['message']}")


def _idle_text(client: Client) -> str:
    return "fetching or loading the model" if client.is_starting() else "waiting for a worker"


def workers_for(client: Client, model: str | None) -> list[Object]:
    return [worker for worker in client.get("/v1/workers")["data"] if model in (None, worker["model"])]


def refuse_if_failed(batch: Object) -> None:
    """Where it has no rows, so that an earlier output is left as it is."""
    for error in (batch["errors"] or {}).get("data", []):
        if error["code"] == CANNOT_LEARN:
            raise BadInput(error["message"])
    if batch["status"] == "failed" and not batch["in_progress_at"]:
        raise BadInput("\n".join(["The service refused the file.", *error_lines(batch)]))


def error_lines(batch: Object) -> list[str]:
    errors = (batch["errors"] or {}).get("data", [])
    return [f"line {error['line']}: {error['message']}" if error["line"] else error["message"] for error in errors]


def stop_notice(manifest: Object) -> str | None:
    """Why a recipe could not go on."""
    return next((notice for notice in manifest["notices"] if notice.startswith("The recipe stopped")), None)


def rows_done(batch: Object) -> tuple[int, int]:
    """With a target, only accepted rows count."""
    if recipe := batch["recipe"]:
        return (
            (recipe["rows"], recipe["target"])
            if recipe["target"]
            else (recipe["input_rows_done"], recipe["input_rows"])
        )
    dataset, counts = batch["dataset"] or {}, batch["request_counts"]
    if dataset.get("target"):
        return dataset["accepted"], dataset["target"]
    return counts["completed"] + counts["failed"], counts["total"]


def pace(batch: Object, live_tokens_per_s: float | None = None) -> list[str]:
    dataset, progress, parts = batch["dataset"] or {}, batch["progress"], []
    if steps := (batch["recipe"] or {}).get("steps"):
        parts.append(" > ".join(f"{step['name']} {step['rows_out']:,}" for step in steps))
    elif rejected := sum(dataset.get("rejected", {}).values()):
        parts.append(f"{rejected:,} rejected")
    elif failed := batch["request_counts"]["failed"]:
        parts.append(f"{failed:,} failed")
    if tokens_per_s := live_tokens_per_s or progress["tokens_per_s"]:
        parts.append(f"{tokens_per_s:,.0f} tokens/s")
    if progress["seconds_left"] is not None and batch["status"] == "in_progress":
        parts.append(f"{duration(progress['seconds_left'])} left")
    return parts


def unmarked_rows(manifest: Object) -> int:
    """Those that were left out for a flaw, and not by a step's own checks."""
    reasons = set(REASON_OF_FLAW.values())
    by_steps: int = sum(step["rejected"].get(reason, 0) for step in manifest["steps"] for reason in reasons)
    in_all: int = sum(manifest["rejected"].get(reason, 0) for reason in reasons)
    return max(0, in_all - by_steps)
