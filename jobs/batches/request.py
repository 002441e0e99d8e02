"""What a new batch asks for."""

import re
from typing import Literal

from pydantic import Field

from promptmill.jobs.core.requests import FilledText, Sampling, Seed, Strict
from promptmill.jobs.datasets.spec import DatasetSpec
from promptmill.jobs.ledger.files import MAX_EXPIRY_S
from promptmill.jobs.openai.batch_lines import Endpoint
from promptmill.jobs.openai.requests import Metadata, Nullable

_WINDOW = "^(?:([1-9][0-9]{0,5})([smhd])|none)$"
_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86400}


class ExpiresAfter(Strict):
    anchor: Literal["created_at"] = "created_at"
    seconds: int = Field(ge=1, le=MAX_EXPIRY_S)


class BatchRequest(Nullable):
    input_file_id: str
    endpoint: Endpoint | None = Field(None, description="Required, except with `dataset`.")
    completion_window: str = Field("none", pattern=_WINDOW, description="Such as 24h, 7d, 90m, or none.")
    metadata: Metadata | None = None
    output_expires_after: ExpiresAfter | None = None
    model: FilledText | None = Field(None, description="Runs every line on this model, whichever the lines name.")
    seed: Seed | None = Field(None, description="Each line without a seed gets one derived from this.")
    defaults: Sampling | None = Field(None, description="Sampling fields for the lines that do not set them.")
    dataset: DatasetSpec | None = Field(None, description="Makes the prompts from a file of rows, in any format.")


def deadline(start: float, completion_window: str) -> float | None:
    match = re.match(_WINDOW, completion_window)
    return start + int(match[1]) * _UNIT_S[match[2]] if match and match[1] else None
