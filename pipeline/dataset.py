"""How a file becomes a dataset: the `dataset` object of a batch, and the flags of `run` and `submit`."""

import io
import secrets
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from promptmill.core.fields import FilledText, Strict
from promptmill.core.requests import Sampling
from promptmill.files.records import InputFormat, Reading, column_key
from promptmill.pipeline.labels.spec import LabelSpec, LearningSpec
from promptmill.pipeline.patterns import check_constraint, compile_search
from promptmill.pipeline.templates.template import ACCEPTED_EARLIER, MAX_TEMPLATE_CHARS, Template

DEFAULT_MAX_TOKENS = 512
DEFAULT_ATTEMPTS_PER_TARGET_ROW = 10
DEFAULT_MEANING = 0.9  # for the default encoder; benchmarks/datasets/paraphrases.py measures it
MAX_SAMPLES = 1_000_000
_SCHEMA_KEYWORDS = {"type", "properties", "items", "enum", "const", "$ref", "anyOf", "oneOf", "allOf"}


def _compiles(source: str, info: ValidationInfo) -> str:
    if info.context != ACCEPTED_EARLIER:
        Template(source)
    return source


def _is_pattern(pattern: str) -> str:
    compile_search(pattern)
    return pattern


def _is_encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise ValueError("is not a known encoding; examples are utf-8, utf-16, cp1251 and shift_jis") from None
    return name


def _is_delimiter(delimiter: str) -> str:
    delimiter = "\t" if delimiter in ("tab", "\\t") else delimiter
    if len(delimiter) != 1 or delimiter in '" \r\n':
        raise ValueError("must be `tab` or one character other than a quote, space or line break")
    return delimiter


def _is_cosine(value: Any) -> Any:
    if not (isinstance(value, bool) or (isinstance(value, int | float) and 0.5 <= value <= 1)):
        raise ValueError("must be true, or a cosine from 0.5 to 1")
    return value


Meaning = Annotated[bool | float, BeforeValidator(_is_cosine)]
Count = Annotated[int, Field(ge=1, lt=2**31)]
TemplateText = Annotated[FilledText, Field(max_length=MAX_TEMPLATE_CHARS), AfterValidator(_compiles)]
Pattern = Annotated[FilledText, Field(max_length=10_000), AfterValidator(_is_pattern)]
Encoding = Annotated[FilledText, AfterValidator(_is_encoding)]
Delimiter = Annotated[FilledText, AfterValidator(_is_delimiter)]


def attempts_allowed(target: int | None, max_attempts: int | None) -> int:
    return max_attempts or DEFAULT_ATTEMPTS_PER_TARGET_ROW * (target or 0)


class InputSpec(Strict):
    """How to read a file."""

    input_format: InputFormat | None = Field(None, description="The file's format, if it cannot be told.")
    encoding: Encoding | None = Field(None, description="The file's encoding, if it is not told rightly.")
    delimiter: Delimiter | None = Field(None, description="The character between cells, or `tab`.")
    header_row: int | None = Field(None, ge=1, le=10_000, description="The line that holds the column names.")
    no_header: bool = Field(False, description="The table has no header; its columns are column_1, column_2 and so on.")
    sheet: FilledText | None = Field(None, description="The sheet of a workbook.")
    own_output: bool = Field(False, description="The file is a CSV or TSV output of Promptmill, unchanged.")
    skip_invalid: bool = Field(False, description="Go on without the bad lines.")
    limit: Count | None = Field(None, description="Read only the first rows.")

    @model_validator(mode="after")
    def _has_a_header_or_none(self) -> Self:
        if self.no_header and self.header_row:
            raise ValueError("give `header_row` or `no_header`, not both")
        return self

    def reading(self, wanted: frozenset[str] = frozenset(), text_column: str = "prompt") -> Reading:
        given = self.model_dump(include=InputSpec.model_fields.keys() - {"skip_invalid", "limit"})
        return Reading(**given, wanted=wanted, text_column=text_column)


class DatasetSpec(LabelSpec, InputSpec, Sampling):
    """The sampling fields are defaults for every row, except `seed`, from which each row's own is derived."""

    model: FilledText | None = Field(None, description="Defaults to the service's model.")

    template: TemplateText | None = Field(None, description="The prompt, with {{ column }} for a row's cells.")
    prompt_column: FilledText | None = Field(None, description="The column that holds the prompt.")
    system: TemplateText | None = Field(None, description="A system prompt; a template too.")
    raw: bool = Field(False, description="Send prompts as they are, without the chat template.")
    samples: int = Field(1, ge=1, le=MAX_SAMPLES, description="Answers for each row.")
    ignore_row_settings: bool = Field(False, description="Columns such as `temperature` are data, not settings.")
    force_row_settings: bool = Field(False, description="Such columns are settings, even where they look like data.")
    replace_final_message: bool = Field(
        False, description="Drop a conversation's last assistant turn, and answer anew."
    )
    continue_final_message: bool = Field(False, description="Go on writing a conversation's last assistant turn.")

    target: Count | None = Field(None, description="Write this many whole, distinct answers, to a fair sample of rows.")
    balance: FilledText | None = Field(None, description="Give each value of this column an equal share of the target.")
    max_attempts: Count | None = Field(
        None, description="Give up after this many answers. Default: 10 times the target."
    )
    min_chars: Count | None = Field(None, description="Reject shorter answers.")
    max_chars: Count | None = Field(None, description="Reject longer answers.")
    must_match: list[Pattern] = Field([], max_length=32, description="Reject answers that lack this pattern.")
    must_not_match: list[Pattern] = Field([], max_length=32, description="Reject answers that have this pattern.")
    near_duplicates: float | None = Field(
        None, ge=0.3, le=1, description="Reject answers at least this similar to an accepted one, such as 0.8."
    )
    same_meaning: Meaning = Field(
        False, description=f"Reject answers with at least this cosine to an accepted one; true is {DEFAULT_MEANING}."
    )

    embed: TemplateText | None = Field(None, description="Add `embedding`, this column's vector, and generate nothing.")
    encoder: FilledText | None = Field(None, description="The embedding model. Defaults to the service's.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        contradictions = {
            "give `template` or `prompt_column`, not both": self.template and self.prompt_column,
            "`system` needs the chat template, which `raw` turns off": self.system and self.raw,
            "give `ignore_row_settings` or `force_row_settings`, not both": (
                self.ignore_row_settings and self.force_row_settings
            ),
            "give `replace_final_message` or `continue_final_message`, not both": (
                self.replace_final_message and self.continue_final_message
            ),
            "use `samples` for several answers to a row, not `n`": self.n != 1,
            "`max_attempts` needs a `target`": self.max_attempts and not self.target,
            "`balance` needs a `target`": self.balance and not self.target,
            "`max_attempts` is below `target`": self.target and self.attempts_allowed < self.target,
            "`min_chars` is above `max_chars`": self.max_chars and (self.min_chars or 0) > self.max_chars,
        }
        for message, applies in contradictions.items():
            if applies:
                raise ValueError(message)
        if (schema := self.answer_schema) and not schema.keys() & _SCHEMA_KEYWORDS:
            raise ValueError(
                "the JSON schema has no type, so it would allow any JSON. It is not an example of an answer, but "
                'reads like {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}'
            )
        check_constraint(self)
        return self

    @model_validator(mode="after")
    def _suits_its_labels(self) -> Self:
        field = "labels" if self.labels else "scale" if self.scale else None
        if field is None and self.learn and self.asks_a_model:
            raise ValueError("with a prompt, `learn` needs `labels` or `scale`")
        if (field := field or (self.learn and "learn")) is None and (self.gold or self.calibrate):
            raise ValueError(f"`{'gold' if self.gold else 'calibrate'}` needs `labels` or `scale`")
        if self.labels and self.scale:
            raise ValueError("give `labels` or `scale`, not both")
        if field and (rival := self.beside_labels or ("samples" if self.samples > 1 else None)):
            raise ValueError(f"`{rival}` cannot go with `{field}`, since labels are weighed and not generated")
        if field and self.selects:
            raise ValueError(f"`target` and the checks of an answer's text cannot go with `{field}`")
        return self

    @model_validator(mode="after")
    def _can_learn(self) -> Self:
        if not self.learn:
            if given := [name for name in LearningSpec.model_fields if getattr(self, name)]:
                raise ValueError(f"`{given[0]}` needs `learn`, which names the column of texts")
        elif message := self.contradiction(has_prompt=self.asks_a_model, has_gold=bool(self.gold)):
            raise ValueError(message)
        elif column_key(self.gold or "") in map(column_key, [self.learn, *Template(self.learn).columns]):
            raise ValueError("`learn` reads the column of `gold`, so it would be shown the answers")
        return self

    @model_validator(mode="after")
    def _suits_its_encoder(self) -> Self:
        if self.encoder and not self.needs_encoder:
            raise ValueError("`encoder` needs `embed`, `same_meaning` or `learn`")
        others = self.model_fields_set - {*InputSpec.model_fields, "embed", "same_meaning", "encoder", "model", "seed"}
        given = (name for name in sorted(others) if getattr(self, name) != DatasetSpec.model_fields[name].default)
        if self.embed and (name := next(given, None)):
            raise ValueError(f"`{name}` cannot go with `embed`, which generates nothing; a recipe can do both")
        return self

    @property
    def needs_encoder(self) -> bool:
        """Then it runs as a plain recipe, since its jobs are not its rows."""
        return bool(self.embed or self.same_meaning or self.learn)

    @property
    def asks_a_model(self) -> bool:
        """A language model. With `learn`, only if some field is about its prompt or its answers."""
        of_a_prompt = (self.template, self.prompt_column, self.system, self.raw, self.thinking)
        return any((*of_a_prompt, self.ask, self.agreement, self.calibrate)) if self.learn else not self.embed

    @property
    def attempts_allowed(self) -> int:
        return attempts_allowed(self.target, self.max_attempts)

    @property
    def selects(self) -> bool:
        """Whether answers are judged, and only the accepted ones make the dataset."""
        checks = (self.min_chars, self.max_chars, self.must_match, self.must_not_match, self.near_duplicates)
        return bool(self.target or self.same_meaning) or any(checks)

    def sampling(self) -> dict[str, Any]:
        """The sampling fields that were given, without the seed."""
        idle = {"seed", "n"} if self.prompt_logprobs else {"seed", "n", "prompt_logprobs"}  # `n` is always 1
        return self.model_dump(include=set(Sampling.model_fields) - idle, exclude_unset=True, exclude_none=True)

    def with_seed(self) -> Self:
        return self if self.seed is not None else self.model_copy(update={"seed": secrets.randbits(47)})
