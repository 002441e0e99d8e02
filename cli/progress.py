"""Following a batch to its end."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from promptmill.cli.client import BATCH_ENDED, Client, Object, batch_path
from promptmill.cli.messages import BadInput, duration, note, say, visible

_POLL_S = 0.5
_WORKER_POLL_S = 5
_LOG_EVERY_S = 10


def follow(client: Client, batch: Object) -> Object:
    """Shows progress until the batch has ended. Raises BadInput if its file was refused."""
    workers: list[Object] = []
    workers_seen_at = 0.0
    with display() as show:
        while batch["status"] not in BATCH_ENDED:
            if not workers or time.monotonic() - workers_seen_at > _WORKER_POLL_S:
                workers, workers_seen_at = workers_for(client, batch.get("model")), time.monotonic()
                for notice in (notice for worker in workers for notice in worker["notices"]):
                    note(notice)
            doing = ", ".join(pace(batch)) or "generating" if workers else idle_text(client)
            show(*rows_done(batch), doing if batch["status"] == "in_progress" else batch["status"])
            batch = client.get(batch_path(batch["id"]), wait=_POLL_S)
    refuse_if_failed(batch)
    return batch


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


def pace(batch: Object) -> list[str]:
    dataset, progress, parts = batch.get("dataset") or {}, batch["progress"], []
    if rejected := sum(dataset.get("rejected", {}).values()):
        parts.append(f"{rejected:,} rejected")
    elif failed := batch["request_counts"]["failed"]:
        parts.append(f"{failed:,} failed")
    if progress["tokens_per_s"]:
        parts.append(f"{progress['tokens_per_s']:,.0f} tokens/s")
    if progress["seconds_left"] is not None and batch["status"] == "in_progress":
        parts.append(f"{duration(progress['seconds_left'])} left")
    return parts


@contextmanager
def display() -> Iterator[Callable[[int, int, str], None]]:
    """A bar on a terminal; elsewhere a line now and then, which suits a log."""
    if not sys.stderr.isatty():
        logged_at = [time.monotonic() - _LOG_EVERY_S]

        def log(done: int, total: int, text: str) -> None:
            if total and time.monotonic() - logged_at[0] >= _LOG_EVERY_S:
                logged_at[0] = time.monotonic()
                say(f"{done:,}/{total:,} rows, {text}")

        yield log
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

    columns = (SpinnerColumn(), BarColumn(24), TextColumn("{task.description}", markup=False))
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total, text: bar.update(
            task, completed=done, total=total or None, description=f"{done:,}/{total:,} rows, {text}" if total else text
        )
