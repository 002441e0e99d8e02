"""Jobs, batches and workers as text, and the exit code that each deserves."""

import json
import sys
from collections.abc import Iterable, Iterator

import click

from promptmill.cli.messages import INCOMPLETE, print_json, say, visible
from promptmill.cli.reports.table import moment, shortened, table
from promptmill.cli.wording import worded
from promptmill.client.connection import Object, is_batch
from promptmill.client.following import error_lines, pace, rows_done
from promptmill.client.outputs import Output, opened
from promptmill.client.reporting import counted, duration
from promptmill.core.records import ENDED_STATES, ENDED_STATUSES
from promptmill.pipeline.checks import with_calls


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(visible(line))


def print_text(text: str) -> None:
    """A pipe gets a model's text exactly; a terminal gets it without control characters."""
    click.echo((visible(text) if sys.stdout.isatty() else text).encode(), nl=False)


def show(found: Object, as_json: bool) -> int:
    if as_json:
        print_json(found)
    else:
        print_lines(_batch_lines(found) if is_batch(found["id"]) else _job_lines(found))
    return exit_code(found)


def show_answer(job: Object, as_json: bool, output: Output) -> int:
    texts = [with_calls(choice["text"], choice.get("tool_calls")) for choice in job["choices"]]
    text = json.dumps(job) + "\n" if as_json else "\n\n".join(texts) + "\n" * bool(texts)
    if output.path is None:
        print_text(text)
    else:
        with opened(output) as stream:
            stream.write(text.encode())
    if job["status"] not in ENDED_STATES:
        say(f"The job is still {job['status']}; --wait waits for it.")
        return INCOMPLETE
    return explain(job)


def exit_code(found: Object) -> int:
    """0 unless it has ended badly."""
    if not is_batch(found["id"]):
        return INCOMPLETE if found["status"] in ("failed", "cancelled") else 0
    done, total = rows_done(found)
    is_short = found["status"] == "failed" or found["can_retry"] or done < total
    return INCOMPLETE if found["status"] in ENDED_STATUSES and is_short else 0


def explain(found: Object) -> int:
    """Says what went wrong, if anything did, and returns the exit code."""
    if code := exit_code(found):
        say("\n".join(_batch_lines(found) if is_batch(found["id"]) else _job_lines(found)))
    return code


def overview(workers: list[Object], batches: list[Object], names: list[str]) -> Iterator[str]:
    if not workers:
        yield "No worker is running, so jobs wait."
    for worker in workers:
        engine = f"{worker['model']}, {worker['precision']}, {worker['kernel']}"
        running = worker["load"].get("running", 0)
        yield f"{worker['id']}  {engine}, {counted(len(worker['cpus']), 'CPU')}, {running} running"
    if not batches:
        yield "There are no batches yet; `promptmill submit FILE` makes one."
    listed = [
        (batch["id"], moment(batch["created_at"]), shortened(name), batch["model"] or "-", _standing(batch))
        for batch, name in zip(batches, names, strict=True)
    ]
    yield from table(("ID", "DATE", "NAME", "MODEL", "STATUS"), listed)


def origin(found: Object, name: str | None) -> str:
    return ", ".join(filter(None, [moment(found["created_at"]), name and shortened(name), found["model"]]))


def row_line(row: Object) -> str:
    answer = f"{row['status']}: {worded(row['error']['message'])}" if row["error"] else row["status"]
    if row["status"] == "completed":
        answer = " | ".join(
            " ".join(with_calls(choice["text"], choice.get("tool_calls")).split()) for choice in row["choices"]
        )
    return f"{row['custom_id']}\t{answer}"


def _job_lines(job: Object) -> Iterator[str]:
    line = f"{job['id']}  {job['status']}"
    if job["status"] == "completed":
        line += f", {counted(job['usage']['completion_tokens'], 'token')} in {duration(job['timings']['total_s'])}"
    yield line
    if job["error"]:
        yield worded(f"{job['error']['code']}: {job['error']['message']}")


def _standing(batch: Object) -> str:
    done, total = rows_done(batch)
    waiting = [worded(f"waiting: {stall['message']}")] if (stall := batch["stall"]) else []
    return ", ".join([batch["status"], f"{done:,}/{total:,} rows", *pace(batch), *waiting])


def _batch_lines(batch: Object) -> Iterator[str]:
    yield f"{batch['id']}  {_standing(batch)}"
    yield from map(worded, batch["notices"])
    yield from map(worded, error_lines(batch))
    if batch["can_retry"]:
        retry = "the same `promptmill run` command" if batch["run"] else "`promptmill retry`"
        yield f"`promptmill results` names the errors, and {retry} runs those rows again."
