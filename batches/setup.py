"""What a batch was made from. Unlike its manifest, this reads no rows."""

from typing_extensions import TypedDict

from promptmill.core.records import Batch, Json
from promptmill.ledger import files
from promptmill.ledger.database import Connection
from promptmill.pipeline.survey import InputSummary


class Input(TypedDict):
    filename: str | None
    is_available: bool  # so that another batch can be made from it
    columns: list[str]  # this and what follows are known once a dataset's or a recipe's file has passed its check
    rows: int
    invalid_rows: int
    invalid_lines: list[str]


class Setup(TypedDict):
    request: Json
    dataset: Json | None  # of a batch that was given one, and runs it as a plain recipe
    input: Input
    notices: list[str]


def setup_of(connection: Connection, batch: Batch) -> Setup:
    file = files.find(connection, batch.input_file_id)
    summary = InputSummary.of(batch)
    return {
        "request": _request(batch),
        "dataset": (batch.recipe_state or {}).get("dataset"),
        "input": {
            "filename": file.filename if file else summary.filename or None,
            "is_available": file is not None,
            "columns": summary.columns,
            "rows": summary.rows,
            "invalid_rows": summary.invalid_rows,
            "invalid_lines": summary.invalid_lines,
        },
        "notices": summary.notices,
    }


def _request(batch: Batch) -> Json:
    """With the model and the seed that the service chose, so that it gives the same rows."""
    request: Json = {name: getattr(batch, name) for name in ("endpoint", "completion_window", "metadata", "recipe")}
    request["input_file_id"] = batch.input_file_id or None
    request["output_expires_after"] = None if batch.output_expires_s is None else {"seconds": batch.output_expires_s}
    if batch.dataset is not None:
        request |= {"recipe": None, "dataset": batch.dataset | {"model": batch.model}}
    elif compare := (batch.recipe_state or {}).get("compare"):
        request |= {"recipe": None, "compare": compare}
    elif batch.recipe is None:
        request |= {"model": batch.model, "seed": batch.seed, "defaults": batch.defaults}
    return {name: value for name, value in request.items() if value is not None}
