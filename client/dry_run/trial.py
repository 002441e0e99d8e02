"""Running a sample of rows on a service for just long enough to time it."""

import secrets
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from promptmill.client.connection import Client, Object, batch_path
from promptmill.client.errors import PromptmillError
from promptmill.client.following import refuse_if_failed
from promptmill.client.reporting import counted, duration
from promptmill.core.requests import JobRequest
from promptmill.files.writer import json_line

_SHORTEST_S = 40
_LONGEST_S = 120
_POLL_S = 0.5


class Trial(NamedTuple):
    rows: dict[int, Object]  # the jobs, by their place in the sample
    is_rough: bool  # it was stopped before one full load of rows had ended


class Sample(NamedTuple):
    lines: list[Object]
    batch_fields: Object


def sample_of(requests: Sequence[JobRequest], model: str, **dataset: Any) -> Sample:
    """A dataset whose rows carry their own settings, apart from those that no column can set."""
    spec = (
        dataset
        | requests[0].model_dump(
            include={"thinking", "date", "tools", "tool_choice", "parallel_tool_calls"}, exclude_none=True
        )
        | {"model": model}
    )
    spec["force_row_settings"] = True  # they have been checked, and may have come from the run's own settings
    spec["raw"] = not any(request.as_user_turn for request in requests)
    spec["continue_final_message"] = any(request.continue_final_message for request in requests)
    lines = [own.model_dump(exclude_unset=True, exclude={"as_user_turn", "model", "questions"}) for own in requests]
    return Sample(lines, {"dataset": spec})


def run_trial(client: Client, sample: Sample, slots: int) -> Trial:
    """Later rows keep the slots full until the first `slots` rows have ended. Nothing is left on the service."""
    with tempfile.NamedTemporaryFile() as stream:
        stream.writelines(map(json_line, sample.lines))
        stream.flush()
        file = client.upload(Path(stream.name), "dry-run.jsonl", secrets.token_hex(16))
    batch = client.post("/v1/batches", {"input_file_id": file["id"], **sample.batch_fields}, key=secrets.token_hex(16))
    try:
        return _watch(client, batch_path(batch["id"]), min(slots, len(sample.lines)))
    finally:
        with suppress(PromptmillError):
            client.delete(batch_path(batch["id"]))
            client.delete(f"/v1/files/{file['id']}")


def _watch(client: Client, path: str, first_load: int) -> Trial:
    rows: dict[int, Object] = {}
    started_at, is_rough = time.monotonic(), False
    with client.reporter.progress() as show:
        for batch, ended in client.ended_rows(path, _POLL_S):
            rows |= {row["index"]: row for row in ended}
            if batch["status"] == "in_progress":
                done, elapsed_s = sum(index in rows for index in range(first_load)), time.monotonic() - started_at
                left = f", {duration(_SHORTEST_S - elapsed_s)} left" if elapsed_s < _SHORTEST_S else ""
                show(0, 0, f"timing a sample: {counted(len(rows), 'row')} so far{left}")
                if elapsed_s > (_SHORTEST_S if done == first_load else _LONGEST_S):
                    is_rough = done < first_load
                    client.post(f"{path}/cancel")
    refuse_if_failed(batch)
    return Trial(rows, is_rough)
