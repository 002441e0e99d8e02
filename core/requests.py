"""What a job asks for. Every route and command translates onto a `Request`, whose `kind` says which it is."""

from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from promptmill.core.encoder_requests import ScoresRequest, VectorsRequest
from promptmill.core.fields import FilledText, JsonObject, Labels, LogitBias, Seed, Strict, Text, TokenId
from promptmill.core.messages import Message
from promptmill.core.outcomes import RequestError
from promptmill.core.tools import ChosenTools, Tool, ToolChoice, Tools
from promptmill.core.validation import validate

CONSTRAINTS = ("response_format", "regex", "choices")
PROMPT_SETTINGS = ("chat_template_kwargs", "date", "truncate_prompt_tokens")  # they shape a decision's prompt too
MAX_QUESTIONS = 400
BATCH_DATE = "2026-01-01"  # today, to the chat template of a batch's rows: a run must not depend on its day


def _thinking(value: Any) -> Any:
    if isinstance(value, bool):
        return "on" if value else "off"
    if value not in ("on", "off") and not (type(value) is int and 0 <= value < 2**31):
        raise ValueError("must be 'on', 'off' or a number of tokens")
    return value


def _day(text: str) -> str:
    try:
        return date.fromisoformat(text).isoformat()
    except ValueError:
        raise ValueError(f"must be a date written as {BATCH_DATE}") from None


ThinkingSetting = Annotated[Literal["on", "off"] | int, BeforeValidator(_thinking)]
Day = Annotated[str, AfterValidator(_day)]


class JsonSchema(Strict):
    name: Text | None = None
    description: Text | None = None
    strict: bool | None = None
    schema_: JsonObject = Field(alias="schema")

    model_config = ConfigDict(serialize_by_alias=True)


class ResponseFormat(Strict):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    @model_validator(mode="after")
    def _schema_goes_with_its_type(self) -> Self:
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError("`json_schema` is required when `type` is 'json_schema', and only then")
        return self


class Sampling(Strict):
    """How to generate. Temperature, filters and `repetition_penalty` default to the model's generation_config.json."""

    max_tokens: int | None = Field(None, ge=1, lt=2**31, description="Most tokens to generate.")
    min_tokens: int = Field(0, ge=0, lt=2**31, description="No end token or stop string counts before this many.")
    temperature: float | None = Field(None, ge=0, description="0 always picks the likeliest token.")
    top_k: int | None = Field(None, ge=-1, lt=2**31, description="Keep the k likeliest tokens; 0 or -1 keeps all.")
    top_p: float | None = Field(None, ge=0, le=1, description="Keep the likeliest tokens that sum to this probability.")
    min_p: float | None = Field(None, ge=0, le=1, description="Drop tokens below this share of the likeliest one.")
    seed: Seed | None = Field(
        None, description="Fixes the random choices. A job without one gets a fresh one, which is stored."
    )
    n: int = Field(1, ge=1, description="Independent answers to the prompt.")
    stop: FilledText | list[FilledText] | None = Field(None, description="End before any of these strings.")
    stop_token_ids: list[TokenId] | None = Field(None, description="End at any of these tokens.")
    ignore_eos: bool = Field(False, description="Go on past the model's end tokens.")
    repetition_penalty: float | None = Field(None, gt=0, description="Above 1, discourages tokens already seen.")
    presence_penalty: float = Field(0, ge=-2, le=2, description="Subtracted from tokens already generated.")
    frequency_penalty: float = Field(0, ge=-2, le=2, description="Subtracted once for each earlier use of a token.")
    penalty_add: float = Field(0, ge=0, le=2, description="Added to a token's decaying penalty when it is generated.")
    penalty_decay: float = Field(1, ge=0, le=1, description="Multiplies every decaying penalty after each token.")
    logit_bias: LogitBias | None = Field(None, description="Added to the logits of these token ids.")
    logprobs: int | None = Field(
        None,
        ge=0,
        le=20,
        description="Report the model's own log-probabilities, before any sampling, with this many rivals.",
    )
    prompt_logprobs: bool = Field(False, description="With `logprobs`, report them for the prompt's tokens too.")
    truncate_prompt_tokens: int | None = Field(
        None, ge=1, lt=2**31, description="Keep only this many of the prompt's last tokens."
    )
    chat_template_kwargs: JsonObject | None = Field(None, description="Variables for the model's chat template.")
    thinking: ThinkingSetting | None = Field(
        None, description="Whether a model reasons before it answers: on, off, or for at most this many tokens."
    )
    date: Day | None = Field(
        None, description=f"Today, for a chat template. Default: {BATCH_DATE} in a batch, or else the job's day in UTC."
    )
    response_format: ResponseFormat | None = Field(None, description="Answer in JSON, optionally to a schema.")
    regex: FilledText | None = Field(None, description="The whole answer matches this regular expression.")
    choices: list[FilledText] | None = Field(
        None, min_length=1, description="The answer is exactly one of these strings."
    )
    tools: Tools | None = Field(None, description="Functions that the model may call.")
    tool_choice: ToolChoice | None = Field(None, description="Whether it may or must call one, and which.")
    parallel_tool_calls: bool | None = Field(None, description="False allows one call at most.")

    @field_validator("min_tokens")
    @classmethod
    def _fits_max_tokens(cls, min_tokens: int, info: ValidationInfo) -> int:
        max_tokens = info.data.get("max_tokens")
        if max_tokens is not None and min_tokens > max_tokens:
            raise ValueError(f"is {min_tokens}, which is above `max_tokens` ({max_tokens})")
        return min_tokens

    @field_validator("prompt_logprobs")
    @classmethod
    def _goes_with_logprobs(cls, wanted: bool, info: ValidationInfo) -> bool:
        if wanted and info.data.get("logprobs") is None:
            raise ValueError("needs `logprobs` to be set too")
        return wanted

    @model_validator(mode="after")
    def _has_one_constraint(self) -> Self:
        if (self.answer_schema is not None) + bool(self.regex) + bool(self.choices) > 1:
            raise ValueError("give at most one of `response_format`, `regex` and `choices`")
        return self

    @model_validator(mode="after")
    def _says_once_whether_to_think(self) -> Self:
        switch = (self.chat_template_kwargs or {}).get("enable_thinking")
        if self.thinking is not None and switch is not None and bool(switch) != self.asks_for_reasoning:
            raise ValueError("`thinking` contradicts `enable_thinking` in `chat_template_kwargs`")
        return self

    @property
    def says_whether_to_think(self) -> bool:
        return self.thinking is not None or "enable_thinking" in (self.chat_template_kwargs or {})

    @property
    def asks_for_reasoning(self) -> bool:
        if self.thinking is None:
            return bool((self.chat_template_kwargs or {}).get("enable_thinking"))
        return self.thinking not in ("off", 0)

    @property
    def constraint(self) -> str | None:
        """The name of the field that binds the answer."""
        if self.answer_schema is not None:
            return "response_format"
        return "regex" if self.regex else "choices" if self.choices else None

    @property
    def answer_schema(self) -> dict[str, Any] | None:
        if self.response_format is None or self.response_format.type == "text":
            return None
        return self.response_format.json_schema.schema_ if self.response_format.json_schema else {"type": "object"}

    @property
    def callable_tools(self) -> list[Tool]:
        if isinstance(self.tool_choice, ChosenTools):
            return [tool for tool in self.tools or () if tool.function.name in self.tool_choice.names]
        return [] if self.tool_choice == "none" else self.tools or []

    @property
    def must_call(self) -> bool:
        if isinstance(self.tool_choice, ChosenTools):
            return self.tool_choice.allowed_tools is None or self.tool_choice.allowed_tools.mode == "required"
        return self.tool_choice == "required"

    @property
    def may_call_several(self) -> bool:
        is_named = isinstance(self.tool_choice, ChosenTools) and self.tool_choice.function is not None
        return self.parallel_tool_calls is not False and not is_named

    def check_tools(self) -> None:
        """Not a validator, as a batch's defaults may hold a `tool_choice` for its lines' `tools`."""
        chosen = self.tool_choice.names if isinstance(self.tool_choice, ChosenTools) else []
        if unknown := sorted({*chosen} - {tool.function.name for tool in self.tools or ()}):
            raise ValueError(f"`tool_choice` names {unknown[0]!r}, which is not among `tools`")
        if self.must_call and not self.tools:
            raise ValueError("`tool_choice` asks for a call, and there are no `tools`")
        for name in ("regex", "choices", "min_tokens", "ignore_eos") if self.callable_tools else ():
            if getattr(self, name):
                raise ValueError(f"`{name}` cannot go with `tools`")

    def refuse_other_endings(self) -> None:
        for name in ("stop", "stop_token_ids", "min_tokens", "ignore_eos"):
            if getattr(self, name) and self.constraint:
                message = f"`{name}` cannot go with `{self.constraint}`, which decides where an answer ends."
                raise RequestError(message, param=name)

    @property
    def beside_labels(self) -> str | None:
        """The first field that is set, of those that need an answer to be generated."""
        endings = ("stop", "stop_token_ids", "min_tokens", "ignore_eos", "logit_bias", "tools")
        given = {"n": self.n > 1, "logprobs": self.logprobs is not None} | {n: getattr(self, n) for n in endings}
        return self.constraint or next((name for name, value in given.items() if value), None)

    @property
    def stop_strings(self) -> list[str]:
        return [self.stop] if isinstance(self.stop, str) else self.stop or []


class Question(Strict):
    text: Text = Field("", description="Goes on from the end of the prompt, or of its last user turn.")
    labels: Labels


class JobRequest(Sampling):
    """For a language model: text to write, or with `questions` a decision to make."""

    model: FilledText | None = Field(None, description="Defaults to the service's model.")
    prompt: Text | list[TokenId] | None = Field(None, description="Raw text or token ids.")
    messages: list[Message] | None = Field(None, min_length=1, description="A conversation, for the chat template.")
    as_user_turn: bool = Field(False, description="Send a text `prompt` as a user turn if the model has a template.")
    continue_final_message: bool = Field(False, description="Go on writing the last message, which is the assistant's.")
    return_prompt_ids: bool = Field(False, description="Report the prompt's tokens.")
    questions: list[Question] | None = Field(
        None, min_length=1, max_length=MAX_QUESTIONS, description="Weigh each one's labels, and generate no text."
    )

    @model_validator(mode="after")
    def _has_one_input(self) -> Self:
        if (self.prompt is None) == (self.messages is None):
            raise ValueError("give either `prompt` or `messages`")
        if self.as_user_turn and isinstance(self.prompt, list):
            raise ValueError("`as_user_turn` needs a text `prompt`, not token ids")
        last = (self.messages or [])[1:][-1:]
        if self.continue_final_message and not (last and last[0].role == "assistant" and not last[0].tool_calls):
            raise ValueError("`continue_final_message` needs `messages` that end in the assistant's reply to a turn")
        return self

    @model_validator(mode="after")
    def _can_call_its_tools(self) -> Self:
        if self.callable_tools and not (self.messages or self.as_user_turn):
            raise ValueError("`tools` need a chat prompt, not raw text")
        self.check_tools()
        return self

    @model_validator(mode="after")
    def _can_be_decided(self) -> Self:
        if self.questions is None:
            return self
        if rival := self.beside_labels:
            raise ValueError(f"`{rival}` cannot go with `questions`, whose labels are weighed and not generated")
        if isinstance(self.prompt, list) and any(question.text for question in self.questions):
            raise ValueError("a question with `text` needs a text `prompt`, not token ids")
        return self

    @property
    def kind(self) -> Literal["text", "decision"]:
        return "decision" if self.questions else "text"

    @property
    def thinking_budget(self) -> int | None:
        """A reasoning model does not think before a decision unless it is asked to."""
        if self.thinking == "off" or (self.questions and not self.asks_for_reasoning):
            return 0
        return self.thinking if isinstance(self.thinking, int) else None

    def for_each_question(self) -> list[Self]:
        """The request with each question's text in its prompt."""
        return [self._followed_by(question.text) for question in self.questions or ()] or [self]

    def _followed_by(self, text: str) -> Self:
        if not text:
            return self
        if self.messages is None:
            return self.model_copy(update={"prompt": f"{self.prompt}{text}"})
        *earlier, last = self.messages
        if last.role == "user" or self.continue_final_message:
            longer = Message(role=last.role, content=last.content + text)
            return self.model_copy(update={"messages": [*earlier, longer]})
        return self.model_copy(update={"messages": [*self.messages, Message(role="user", content=text.lstrip())]})


Request = JobRequest | VectorsRequest | ScoresRequest
Kind = Literal["text", "decision", "vectors", "scores"]


def kind_of_request(stored: dict[str, Any]) -> Kind:
    """Only an encoder's request stores its kind."""
    kind: Kind = stored.get("kind") or ("decision" if stored.get("questions") else "text")
    return kind


def read_request(stored: dict[str, Any]) -> Request:
    """Raises RequestError."""
    match kind_of_request(stored):
        case "vectors":
            return validate(VectorsRequest, stored)
        case "scores":
            return validate(ScoresRequest, stored)
        case _:
            return validate(JobRequest, stored)
