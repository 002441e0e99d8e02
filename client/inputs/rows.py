"""An input that has been checked, and the requests that it stands for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from promptmill.client.errors import BadInput
from promptmill.client.functions.loading import Functions
from promptmill.core.outcomes import RequestError
from promptmill.core.requests import JobRequest
from promptmill.pipeline.dataset import DatasetSpec, InputSpec
from promptmill.pipeline.inputs import entries, reading_for
from promptmill.pipeline.labels.spec import CalibrationSpec
from promptmill.pipeline.spec import Recipe
from promptmill.pipeline.survey import InputSummary, file_sha256
from promptmill.pipeline.translation import recipe_of


class InputRow(NamedTuple):
    line: int
    request: JobRequest  # without a seed, unless the row has its own
    answers: int
    fields: dict[str, Any]  # as the file has them


@dataclass
class Input:
    """A file of rows, which the service turns into requests by `spec`."""

    path: Path
    spec: DatasetSpec
    summary: InputSummary
    model: str | None = None  # one that the file itself names
    is_sample: bool = field(default=False, kw_only=True)  # of a dry run
    functions: Functions | None = field(default=None, kw_only=True)  # the user's own, if a recipe has any

    def as_recipe(self) -> Recipe:
        return recipe_of(self.spec, self.summary)

    def check_report(self, by: str | None) -> None:
        """What the service would refuse only once the work is done. Raises BadInput."""
        if self.summary.format == "openai":
            raise BadInput("An OpenAI batch file has no report.")
        try:
            if by is not None:
                self.as_recipe().check_grouping(by, self.summary.columns)
        except RequestError as error:
            raise BadInput(error.message.replace("`by`", "`export.report_by`")) from None

    def models(self, default: str) -> list[str]:
        return [default]

    def name_encoder(self, choose: Callable[[], str]) -> None:
        """If it needs one and names none. A running service chooses for itself."""

    @property
    def needs_model(self) -> bool:
        return bool(self.models(""))

    @property
    def embeds(self) -> bool:
        return self.spec.embed is not None

    @property
    def asks_for_reasoning(self) -> bool:
        return self.spec.asks_for_reasoning

    @property
    def leaves_thinking_open(self) -> bool:
        """Whether a model that reasons by default will do so, without the user having chosen it."""
        return not (self.spec.raw or self.spec.label_list or self.spec.says_whether_to_think)

    def batch_fields(self, model: str) -> dict[str, Any]:
        return {"dataset": self._generating_fields() | {"model": model}}

    def with_other_files(self, body: dict[str, Any], upload: Callable[[Path, str], str]) -> dict[str, Any]:
        """The batch's fields with ids in place of paths. `upload` takes a file and its SHA-256."""
        return body

    def identity(self, model: str) -> list[Any]:
        """What two runs share if one can resume the other."""
        return [self.summary.sha256, self.summary.filename, self._generating_fields(), model]

    def _generating_fields(self) -> dict[str, Any]:
        return self.spec.model_dump(mode="json", exclude_unset=True, exclude=set(CalibrationSpec.model_fields))

    def rows(self) -> Iterator[InputRow]:
        """None, unless each row is one request."""
        if (recipe := self.as_recipe()).leading_step:
            found = entries(recipe, self.path, self.summary.filename, reading_for(recipe))
            yield from (
                InputRow(row.line, own.request, own.answers, row.fields) for row, _, own in found if row and own
            )

    def most_trial_rows(self, distinct: int, answers: int) -> int:
        """A trial may repeat rows, but takes not many more than the run itself will need."""
        return 2 * self.spec.target if self.spec.target else answers

    def trial(self, path: Path, rows: int) -> Self:
        """One answer for each line of a JSONL file of its rows."""
        fields = self.spec.model_dump(exclude_unset=True, exclude={*InputSpec.model_fields, "samples", "balance"})
        fields |= {"target": rows, "max_attempts": rows} if self.spec.target else {}
        summary = replace(self.summary, filename=path.name, sha256=file_sha256(path))
        return replace(self, path=path, spec=DatasetSpec(**fields), summary=summary, is_sample=True)

    def job_name(self, row: InputRow, line: int) -> str:
        """The custom id of the first job for a line of a trial."""
        return f"line-{line}-1"
