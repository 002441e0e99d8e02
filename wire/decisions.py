"""OpenAI's Decisions API: its request, the job that stands for it, and its reply."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator
from typing_extensions import TypedDict

from promptmill.core.decisions import YES_NO, Decision
from promptmill.core.fields import MAX_LABELS, FilledText, Label, Text, all_different
from promptmill.core.outcomes import DecisionOutcome
from promptmill.core.records import Job
from promptmill.core.requests import MAX_QUESTIONS, PROMPT_SETTINGS, JobRequest
from promptmill.core.validation import validate
from promptmill.wire.decision_input import Content, InputItem, check_types, prompt_fields
from promptmill.wire.fields import Nullable, text_of


class _Question(Nullable):
    instructions: Content
    name: Text | None = None

    @field_validator("instructions")
    @classmethod
    def _says_something(cls, instructions: Content) -> Content:
        if not text_of(instructions).strip():
            raise ValueError("is empty")
        return instructions


class Predicate(_Question):
    type: Literal["predicate"]

    @property
    def labels(self) -> list[str]:
        return YES_NO

    def wording(self) -> str:
        return f"{text_of(self.instructions)} Yes or no?"


class Option(Nullable):
    value: Label | bool
    description: Text | None = None


class Choice(_Question):
    type: Literal["choice"]
    choices: list[Option] = Field(min_length=2, max_length=MAX_LABELS)

    @field_validator("choices")
    @classmethod
    def _differ(cls, choices: list[Option]) -> list[Option]:
        all_different(_option_labels(choices))
        return choices

    @property
    def labels(self) -> list[str]:
        return _option_labels(self.choices)

    def wording(self) -> str:
        options = _listed(self.labels, [option.description for option in self.choices])
        return f"{text_of(self.instructions)}\n{options}"


class Level(Nullable):
    label: Label
    description: Text | None = None


class Score(_Question):
    type: Literal["score"]
    levels: list[Level] = Field(min_length=2, max_length=MAX_LABELS)

    @field_validator("levels")
    @classmethod
    def _differ(cls, levels: list[Level]) -> list[Level]:
        all_different([level.label for level in levels])
        return levels

    @property
    def labels(self) -> list[str]:
        return [level.label for level in self.levels]

    def wording(self) -> str:
        options = _listed(self.labels, [level.description for level in self.levels])
        return f"{text_of(self.instructions)}\n{options}"


def _as_message(item: Any) -> Any:
    return item | {"type": item.get("type") or "message"} if isinstance(item, dict) else item


Item = Annotated[InputItem, Field(discriminator="type"), BeforeValidator(_as_message)]


class DecisionRequest(Nullable):
    model: FilledText | None = Field(None, description="Defaults to the service's model.")
    input: FilledText | Annotated[list[Item], Field(min_length=1)] = Field(description="What every question is about.")
    questions: list[Annotated[Predicate | Choice | Score, Field(discriminator="type")]] = Field(
        min_length=1, max_length=MAX_QUESTIONS, description="Each is a `predicate`, a `choice` or a `score`."
    )
    # These cannot change an answer, so they are accepted and dropped.
    safety_identifier: str | None = Field(None, description="Without effect.")
    prompt_cache_key: str | None = Field(None, description="Without effect.")
    prompt_cache_options: dict[str, Any] | None = Field(None, description="Without effect.")

    @classmethod
    def parse(cls, data: Any) -> Self:
        check_types(data)
        return validate(cls, data)

    def to_job(self, defaults: dict[str, Any]) -> JobRequest:
        """The input comes first in every question's prompt, so the model reads it once."""
        questions = [
            {"text": f"\n\nQuestion: {question.wording()}", "labels": question.labels} for question in self.questions
        ]
        settings = {name: defaults[name] for name in (*PROMPT_SETTINGS, "thinking") if name in defaults}
        model = {"model": self.model} if self.model else {}
        return validate(JobRequest, settings | model | prompt_fields(self.input) | {"questions": questions})

    def reply_fields(self) -> dict[str, Any]:
        """What `decision` needs beyond the job."""
        return {"questions": [_outline(question) for question in self.questions]}


class PredicateAnswer(TypedDict):
    type: Literal["predicate"]
    name: str | None
    probability: float
    label_mass: float


class ChoiceAnswer(TypedDict):
    type: Literal["choice"]
    name: str | None
    choice: str | bool
    confidence: float
    probabilities: list[dict[str, str | bool | float]]
    label_mass: float


class ScoreAnswer(TypedDict):
    type: Literal["score"]
    name: str | None
    score: float  # the expected level, counted from 0
    confidence: float
    probabilities: list[dict[str, str | float]]
    label_mass: float


class DecisionUsage(TypedDict):
    input_tokens: int
    input_tokens_details: dict[str, int]
    output_tokens: int
    output_tokens_details: dict[str, int]
    total_tokens: int


class DecisionReply(TypedDict):
    model: str
    answers: list[PredicateAnswer | ChoiceAnswer | ScoreAnswer]
    usage: DecisionUsage


def decision(job: Job, reply_fields: dict[str, Any]) -> DecisionReply:
    outcome = job.result_as(DecisionOutcome)
    usage = outcome.usage
    return {
        "model": job.model,
        "answers": list(map(_answer, reply_fields["questions"], outcome.label_logprobs)),
        "usage": {
            "input_tokens": usage.prompt_tokens,
            "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": usage.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": usage.completion_tokens},
            "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        },
    }


def _outline(question: Predicate | Choice | Score) -> dict[str, Any]:
    values = [option.value for option in question.choices] if isinstance(question, Choice) else question.labels
    return {"type": question.type, "name": question.name, "values": values}


def _answer(outline: dict[str, Any], label_logprobs: list[float]) -> PredicateAnswer | ChoiceAnswer | ScoreAnswer:
    name, values = outline["name"], outline["values"]
    decided = Decision.of([str(level) for level in range(len(values))], label_logprobs)
    shares = decided.probabilities
    if outline["type"] == "predicate":
        return PredicateAnswer(type="predicate", name=name, probability=shares[0], label_mass=decided.mass)
    if outline["type"] == "choice":
        return ChoiceAnswer(
            type="choice",
            name=name,
            choice=values[int(decided.label)],
            confidence=decided.confidence,
            probabilities=[{"value": value, "probability": shares[place]} for place, value in enumerate(values)],
            label_mass=decided.mass,
        )
    return ScoreAnswer(
        type="score",
        name=name,
        score=decided.expected_score,
        confidence=decided.confidence,
        probabilities=[
            {"label": own, "value": level, "probability": shares[level]} for level, own in enumerate(values)
        ],
        label_mass=decided.mass,
    )


def _option_labels(options: list[Option]) -> list[str]:
    """The text "true" keeps its quotes beside the boolean."""
    booleans = {json.dumps(option.value) for option in options if isinstance(option.value, bool)}
    values = (option.value for option in options)
    return [value if isinstance(value, str) and value not in booleans else json.dumps(value) for value in values]


def _listed(labels: list[str], descriptions: list[str | None]) -> str:
    meanings = "".join(f"{label}: {text}\n" for label, text in zip(labels, descriptions, strict=True) if text)
    return f"{meanings}Options: {', '.join(labels)}\nReply with one option only."


def input_param(param: str | None) -> str | None:
    """A job's field, as the request has it."""
    return "input" if param in ("prompt", "messages") else param
