"""Handing an input to a service, so that the same command always finds the same batch again."""

import hashlib
import json
from pathlib import Path
from typing import Any

from promptmill.client.connection import Client, Object, batch_path
from promptmill.client.errors import BadInput
from promptmill.client.following import rows_done, wait_until_started, workers_for
from promptmill.client.inputs.rows import Input
from promptmill.client.reporting import Reporter, counted
from promptmill.core.records import PINNED
from promptmill.core.validation import printable
from promptmill.models.arithmetic import ARITHMETIC_REVISION
from promptmill.pipeline.labels.spec import CalibrationSpec


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def choose_model(given: str | None, checked: Input, reporter: Reporter) -> str | None:
    """None leaves the choice to the service."""
    if given and checked.model not in (None, given):
        reporter.note(f"The file names the model {checked.model}, but its rows run on {given}.")
    return given or checked.model


def default_model(client: Client) -> str:
    return str(client.get("/v1/models")["data"][0]["id"])


def submit_input(client: Client, checked: Input, model: str, run_id: str | None = None) -> Object:
    """A new batch, or the one that this input started before, with its unfinished and failed rows queued again."""

    def upload(path: Path, sha256: str) -> str:
        return str(client.upload(path, printable(path.name), digest(sha256, path.name))["id"])

    body = checked.with_other_files(checked.batch_fields(model), upload)
    if checked.summary.sha256:  # a recipe may have no file
        file = client.upload(checked.path, checked.summary.filename, digest(checked.identity(model)))
        body = {"input_file_id": file["id"], **body}
    if checked.embeds:  # this client reads exports, and a result file with vectors would double what is stored
        body["output_expires_after"] = {"seconds": 0}
    if checked.asks_for_reasoning:  # it is refused at once if the model cannot, which only a worker knows
        wait_until_started(client)
    key = digest(body, run_id)
    batch = client.post("/v1/batches", body, key=key)
    # Nobody can tell what a function depends on, so a finished batch that called any is never the answer.
    while batch["status"] != "validating" and (
        _is_dead_end(client, batch) or (checked.functions and batch["status"] == "completed")
    ):
        key = digest(key, batch["id"])
        batch = client.post("/v1/batches", body, key=key)
    if checked.spec.label_list:
        return _resume(client, _calibrated(client, batch, checked.spec), is_labelled=True)
    return _resume(client, batch, is_labelled=False)


def _calibrated(client: Client, batch: Object, spec: CalibrationSpec) -> Object:
    """Set apart from the batch's key, so that changing `gold` or `calibrate` finds the same rows."""
    path, wanted = batch_path(batch["id"]), spec.model_dump(include=set(CalibrationSpec.model_fields))
    try:
        return client.post(f"{path}/calibration", wanted)
    except BadInput:  # it is refused while the batch writes its result files
        while client.get(path, wait=1)["status"] in ("finalizing", "cancelling"):
            pass
        return client.post(f"{path}/calibration", wanted)


def _is_dead_end(client: Client, batch: Object) -> bool:
    """It was refused, perhaps under limits that have since changed, or was begun on weights that are not served now."""
    if batch["status"] == "failed" and not batch["can_retry"]:
        return True
    pins = batch["recipe"]["models"] if batch["recipe"] else [batch]
    if len(pins) > 1:  # a run's id covers only the first
        wait_until_started(client)
    return any(_is_stranded(client, pin) for pin in pins)


def _is_stranded(client: Client, pin: Object) -> bool:
    workers = workers_for(client, pin["model"])
    return bool(workers) and not any(all(pin.get(n) in (None, worker.get(n)) for n in PINNED) for worker in workers)


def _tell_if_older(client: Client, revision: int) -> None:
    if revision < ARITHMETIC_REVISION:
        client.reporter.note(
            f"Its rows come from a version of Promptmill that rounds differently (arithmetic revision {revision}, now"
            f" {ARITHMETIC_REVISION}). They are kept, but a run from the start can give other answers."
        )


def _resume(client: Client, batch: Object, is_labelled: bool) -> Object:
    while batch["status"] in ("cancelling", "finalizing"):
        batch = client.get(batch_path(batch["id"]), wait=5)
    if batch["can_retry"]:
        kept = counted(batch["request_counts"]["completed"], "row")
        client.reporter.say(f"Resuming: {kept} kept; trying the others again.")
        return client.post(f"{batch_path(batch['id'])}/retry")
    done, total = rows_done(batch)
    if batch["status"] == "completed" and is_labelled:
        client.reporter.note("These rows have been weighed already, so nothing is generated again.")
    elif batch["status"] == "completed":
        client.reporter.note("This input has already been run like this. Another `dataset.seed` gives new answers.")
    elif done:
        client.reporter.say(f"Resuming: {done:,} of {counted(total, 'row')} already done.")
    # A batch that has mixed revisions says so itself.
    if batch["status"] == "completed" and len(revisions := batch["arithmetic_revisions"] or []) == 1:
        _tell_if_older(client, *revisions)
    return batch
