"""Following a batch to its end."""

import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from promptmill.cli.messages import BadInput, duration, note, say, visible
from promptmill.client.connection import BATCH_ENDED, Client, Object, batch_path

_POLL_S = 0.5
_WORKER_POLL_S = 2
_RATE_LOOKS = 15
_FIRST_LOG_S = 2
_LOG_EVERY_S = 10


def follow(client: Client, batch: Object) -> Object:
    """Shows progress until the batch has ended. Raises BadInput if its file was refused."""
    workers, has_told_failure = _Workers(client, batch["model"]), False
    with display() as show:
        while batch["status"] not in BATCH_ENDED:
            doing = batch["status"]
            if doing == "in_progress":
                doing = (
                    (", ".join(pace(batch, workers.tokens_per_s)) or "generating")
                    if workers.look()
                    else idle_text(client)
                )
                if batch["request_counts"]["failed"] and not has_told_failure:
                    has_told_failure = True
                    _tell_first_failure(client, batch)
            show(*rows_done(batch), doing)
            batch = client.get(batch_path(batch["id"]), wait=_POLL_S)
    refuse_if_failed(batch)
    return batch


class _Workers:
    def __init__(self, client: Client, model: str | None) -> None:
        self._client, self._model = client, model
        self._looked_at = 0.0
        self._counts: deque[tuple[float, int]] = deque(maxlen=_RATE_LOOKS)

    def look(self) -> bool:
        """Whether there are any. Passes on their notices."""
        if self._counts and time.monotonic() - self._looked_at < _WORKER_POLL_S:
            return True
        workers, self._looked_at = workers_for(self._client, self._model), time.monotonic()
        tell_notices(workers)
        tokens = sum(worker["load"].get("generated_tokens", 0) for worker in workers)
        if not workers or (self._counts and tokens < self._counts[-1][1]):  # one has been restarted
            self._counts.clear()
        if workers:
            self._counts.append((self._looked_at, tokens))
        return bool(workers)

    @property
    def tokens_per_s(self) -> float | None:
        """Known before any row has ended, but the batch's own only if the workers do nothing else."""
        if not self._client.is_private or len(self._counts) < 2:
            return None
        (start, before), (end, after) = self._counts[0], self._counts[-1]
        return (after - before) / (end - start)


def tell_notices(workers: list[Object]) -> None:
    for worker in workers:
        for notice in worker["notices"]:
            note(notice)


def _tell_first_failure(client: Client, batch: Object) -> None:
    """While there is still time to stop a run in which every row will fail alike."""
    for row in client.get(f"{batch_path(batch['id'])}/rows", status="failed", limit=1)["data"]:
        note(f"A row failed, and the others go on. {row['error']['code']}: {row['error']['message']}")


def idle_text(client: Client) -> str:
    return "fetching or loading the model" if client.is_private else "waiting for a worker"


def workers_for(client: Client, model: str | None) -> list[Object]:
    return [worker for worker in client.get("/v1/workers")["data"] if model in (None, worker["model"])]


def refuse_if_failed(batch: Object) -> None:
    if batch["status"] == "failed":
        errors = (batch.get("errors") or {}).get("data", [])
        lines = [f"line {error['line']}: {error['message']}" if error["line"] else error["message"] for error in errors]
        raise BadInput(visible("\n".join(["The service refused the file.", *lines])))


def rows_done(batch: Object) -> tuple[int, int]:
    """With a target, only accepted rows count."""
    dataset, counts = batch.get("dataset") or {}, batch["request_counts"]
    if dataset.get("target"):
        return dataset["accepted"], dataset["target"]
    return counts["completed"] + counts["failed"], counts["total"]


def has_rows_to_retry(batch: Object) -> bool:
    dataset = batch.get("dataset") or {}
    met_target = dataset.get("target") and dataset["accepted"] == dataset["target"]
    return not met_target and (batch["status"] != "completed" or batch["request_counts"]["failed"] > 0)


def pace(batch: Object, live_tokens_per_s: float | None = None) -> list[str]:
    dataset, progress, parts = batch.get("dataset") or {}, batch["progress"], []
    if rejected := sum(dataset.get("rejected", {}).values()):
        parts.append(f"{rejected:,} rejected")
    elif failed := batch["request_counts"]["failed"]:
        parts.append(f"{failed:,} failed")
    if tokens_per_s := live_tokens_per_s or progress["tokens_per_s"]:
        parts.append(f"{tokens_per_s:,.0f} tokens/s")
    if progress["seconds_left"] is not None and batch["status"] == "in_progress":
        parts.append(f"{duration(progress['seconds_left'])} left")
    return parts


def _progress_line(done: int, total: int, text: str) -> str:
    return f"{done:,}/{total:,} rows, {text}" if total else text


@contextmanager
def display() -> Iterator[Callable[[int, int, str], None]]:
    """A bar on a terminal; elsewhere a line now and then, which suits a log."""
    if not sys.stderr.isatty():
        logged_at = [time.monotonic() - _LOG_EVERY_S + _FIRST_LOG_S]

        def log(done: int, total: int, text: str) -> None:
            if time.monotonic() - logged_at[0] >= _LOG_EVERY_S:
                logged_at[0] = time.monotonic()
                say(_progress_line(done, total, text))

        yield log
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

    columns = (SpinnerColumn(), BarColumn(24), TextColumn("{task.description}", markup=False))
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, refresh_per_second=4
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total, text: bar.update(
            task, completed=done, total=total or None, description=_progress_line(done, total, text)
        )
