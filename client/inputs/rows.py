"""An input that has been checked, and the requests that it stands for."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from promptmill.core.requests import JobRequest
from promptmill.core.seeds import SPREADSHEET_SEEDS, seeded
from promptmill.pipeline.dataset import DatasetSpec
from promptmill.pipeline.labels.spec import CalibrationSpec
from promptmill.pipeline.planning import InputSummary, valid_prompts


class InputRow(NamedTuple):
    line: int
    request: JobRequest  # for its first answer, with that answer's seed
    answers: int
    fields: dict[str, Any]  # as the file has them


@dataclass
class Input:
    """A file of rows, which the service turns into requests by `spec`."""

    path: Path
    spec: DatasetSpec
    summary: InputSummary
    model: str | None = None  # one that the file itself names

    @property
    def needs_model(self) -> bool:
        return True

    @property
    def asks_for_reasoning(self) -> bool:
        return self.spec.asks_for_reasoning

    @property
    def leaves_thinking_open(self) -> bool:
        """Whether a model that reasons by default will do so, without the user having chosen it."""
        return not (self.spec.raw or self.spec.label_list or self.spec.says_whether_to_think)

    def batch_fields(self, model: str) -> dict[str, Any]:
        return {"dataset": self._generating_fields() | {"model": model}}

    def identity(self, model: str) -> list[Any]:
        """What two runs share if one can resume the other."""
        return [self.summary.sha256, self.summary.filename, self._generating_fields(), model]

    def _generating_fields(self) -> dict[str, Any]:
        return self.spec.model_dump(mode="json", exclude_unset=True, exclude=set(CalibrationSpec.model_fields))

    def rows(self) -> Iterator[InputRow]:
        position = 0
        for prompt in valid_prompts(self.path, self.summary.filename, self.spec):
            request = seeded(prompt.request, self.spec.seed or 0, position, below=SPREADSHEET_SEEDS)
            yield InputRow(prompt.record.line, request, prompt.samples, prompt.record.fields)
            position += prompt.samples
