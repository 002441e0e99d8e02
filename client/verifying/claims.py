"""What a manifest says of a dataset. Anybody may have written it, so it is checked like any input."""

import json
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, model_validator

from promptmill.client.errors import BadInput
from promptmill.client.outputs import MANIFEST, REJECTED, Output
from promptmill.core.outcomes import RequestError
from promptmill.core.validation import validate
from promptmill.files.writer import FileFormat
from promptmill.pipeline.lineages import unpacked
from promptmill.pipeline.split_files import file_name


class CannotCheck(Exception):
    """The message says why no row can be made again."""


class Pin(BaseModel):
    model: str
    commit: str | None = None
    precision: str | None = None
    tokenizer: str | None = None
    context_tokens: int | None = None
    libraries: dict[str, str] | None = None


class KnownFile(BaseModel):
    filename: str = ""
    sha256: str = ""


class _Input(KnownFile):
    format: str | None = None
    rows: int = 0
    other_files: list[KnownFile] = []


class _Export(BaseModel):
    file_format: FileFormat
    chat: bool
    schema_columns: bool
    drop_cut_off: bool
    keep_cut_off: bool


class _Output(BaseModel):
    name: str
    sha256: str


class _Split(BaseModel):
    value: str
    name: str


class Claims(Pin):
    promptmill_version: str
    status: str
    seed: int | None = None
    settings: dict[str, Any]
    input: _Input
    arithmetic_revisions: list[int] | None = None
    models: list[Pin] = []
    steps: list[Any] = []
    export: _Export | None = None
    outputs: list[_Output] = []  # the dataset's own files come first
    splits: list[_Split] = []
    lineages: dict[str, str] = {}

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not all(split.name.replace("_", "").isalnum() or set(split.name) == {"_"} for split in self.splits):
            raise ValueError("a split's `name` must have only letters, digits and underscores")
        if self.export and len(self.outputs) < max(1, len(self.splits)):
            raise ValueError("`outputs` lacks a file of the dataset")
        return self

    @property
    def is_openai(self) -> bool:
        return not self.steps

    @property
    def pins(self) -> list[Pin]:
        return [self] if self.is_openai else self.models

    def output_at(self, path: Path) -> Output:
        assert self.export is not None
        return Output(path, **self.export.model_dump())

    def files(self, output: Path) -> dict[str, Path]:
        """By their split's value, or else under "". They are named after `output`, so the whole set may be renamed."""
        return {split.value: output.with_name(file_name(output.name, split.name)) for split in self.splits} or {
            "": output
        }

    @property
    def rejected_sha256(self) -> str | None:
        others = self.outputs[max(1, len(self.splits)) :]
        return next((file.sha256 for file in others if file.name.endswith(f".{REJECTED}")), None)

    def lineages_of(self, split: str) -> list[str]:
        try:
            return list(unpacked(self.lineages[split])) if split in self.lineages else []
        except ValueError as error:
            raise BadInput(f"The manifest's `lineages` are damaged: {error}.") from None


def find_claims(given: Path) -> tuple[Path, Claims]:
    """With the name that the run was to write. `given` is that, or its manifest, or one of its splits."""
    if not given.name or given.is_dir():
        raise BadInput(f"{given} is a folder. Name the dataset in it.")
    output = Path(str(given).removesuffix(f".{MANIFEST}"))
    if Path(f"{output}.{MANIFEST}").exists():
        return output, _read(output)
    parts = output.name.split(".")
    for at in range(1, len(parts)):
        whole = output.with_name(".".join(parts[:at] + parts[at + 1 :]) or output.name)
        if Path(f"{whole}.{MANIFEST}").exists() and output in (claims := _read(whole)).files(whole).values():
            return whole, claims
    raise BadInput(f"There is no {output}.{MANIFEST}, which says how the dataset was made.")


def _read(output: Path) -> Claims:
    path = Path(f"{output}.{MANIFEST}")
    try:
        data = json.loads(path.read_bytes())
        if not isinstance(data, dict):
            raise ValueError("it is no JSON object")
        return validate(Claims, data)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    except (RequestError, ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not a manifest of Promptmill: {str(error).rstrip('.')}.") from None
