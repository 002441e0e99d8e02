"""Following a batch to its end, and saying how it went."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from promptmill.cli.client import BATCH_ENDED, Client, Object, batch_path
from promptmill.cli.messages import INCOMPLETE, BadInput, counted, duration, note, say, visible

_POLL_S = 0.5
_WORKER_POLL_S = 5
_LOG_EVERY_S = 10


def follow(client: Client, batch: Object, *, idle_text: str = "waiting for a worker") -> Object:
    """Shows progress until the batch has ended. Raises BadInput if its file was refused."""
    workers: list[Object] = []
    told: set[str] = set()
    workers_seen_at = 0.0
    with _display() as show:
        while batch["status"] not in BATCH_ENDED:
            if not workers or time.monotonic() - workers_seen_at > _WORKER_POLL_S:
                workers, workers_seen_at = workers_for(client, batch.get("model")), time.monotonic()
                for notice in {notice for worker in workers for notice in worker.get("notices", ())} - told:
                    note(notice)
                    told.add(notice)
            show(*rows_done(batch), pace(batch) if workers else idle_text)
            batch = client.get(batch_path(batch["id"]), wait=_POLL_S)
    refuse_if_failed(batch)
    return batch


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


def pace(batch: Object) -> str:
    if batch["status"] != "in_progress":
        return str(batch["status"])
    dataset, progress, parts = batch.get("dataset") or {}, batch["progress"], []
    if rejected := sum(dataset.get("rejected", {}).values()):
        parts.append(f"{rejected:,} rejected")
    elif failed := batch["request_counts"]["failed"]:
        parts.append(f"{failed:,} failed")
    if progress["tokens_per_s"]:
        parts.append(f"{progress['tokens_per_s']:,.0f} tokens/s")
    if progress["seconds_left"] is not None:
        parts.append(f"{duration(progress['seconds_left'])} left")
    return ", ".join(parts) or "generating"


@contextmanager
def _display() -> Iterator[Callable[[int, int, str], None]]:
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


def summarise(manifest: Object, written: dict[str, str]) -> int:
    """Says how the batch went, and returns the exit code."""
    counts, timings = manifest["counts"], manifest["timings"]
    good = counts.get("accepted", counts["completed"])
    speed = (
        f" in {duration(timings['elapsed_s'])}, {timings['tokens_per_s']:,.0f} tokens/s"
        if timings["tokens_per_s"]
        else ""
    )
    of_all = f" of {counts['rows']:,}" if good != counts["rows"] else ""
    say(
        f"{counted(good, 'row')}{of_all} {'accepted' if 'accepted' in counts else 'completed'}: "
        f"{counted(counts['completion_tokens'], 'token')}{speed}."
    )
    for line in _remarks(manifest):
        say(line)
    for role, path in written.items():
        say(f"{role.capitalize()}: {path}")
    met = counts["shortfall"] == 0 if "target" in counts else counts["failed"] == 0 and good > 0
    return 0 if met and manifest["status"] == "completed" else INCOMPLETE


def _remarks(manifest: Object) -> Iterator[str]:
    counts = manifest["counts"]
    if manifest["status"] != "completed":
        yield f"The batch is {manifest['status'].replace('_', ' ')}, so this is not the whole dataset."
    if manifest["rejected"]:
        yield "Rejected: " + ", ".join(f"{rows:,} {reason}" for reason, rows in manifest["rejected"].items()) + "."
    if counts["cut_off"]:
        yield f"{counted(counts['cut_off'], 'row')} cut off at the token limit; --max-tokens raises it."
    if counts["closed_early"]:
        yield f"{counted(counts['closed_early'], 'row')} closed early to fit the token limit; --max-tokens raises it."
    if counts["truncated"]:
        yield f"{counted(counts['truncated'], 'prompt')} truncated, as truncate_prompt_tokens asks."
    if skipped := manifest["input"].get("invalid_rows"):
        yield f"{counted(skipped, 'bad line')} skipped."
    if errors := manifest["errors"]:
        commonest = f"{errors[0]['code']} ({counted(errors[0]['rows'], 'row')}): {errors[0]['example']}"
        yield f"{counted(counts['failed'], 'row')} failed. The commonest error is {commonest}"
    if counts.get("shortfall") and manifest["status"] == "completed":
        yield (
            f"Shortfall: {counts['shortfall']:,} short of the target of {counts['target']:,} after "
            f"{counted(counts['rows'], 'attempt')}. Raise --max-attempts or --temperature, or relax the checks."
        )
