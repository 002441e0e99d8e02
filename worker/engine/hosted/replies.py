"""The parts of a provider's replies that are read. Servers differ in what they leave out or set to null."""

import json
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, FiniteFloat, ValidationError

from promptmill.core.outcomes import LOWEST_LOGPROB, Usage
from promptmill.core.records import Json
from promptmill.worker.engine.hosted.faults import Mishap


def _in_parts(content: Any) -> Any:
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        return "".join(str(part.get("text", "")) for part in content if part.get("type") == "text")
    return "" if content is None else content


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()


Text = Annotated[str, BeforeValidator(_in_parts), AfterValidator(_storable)]
Count = Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(lambda count: count or 0)]
Logprob = Annotated[
    float,
    BeforeValidator(lambda own: LOWEST_LOGPROB if own is None else own),
    AfterValidator(lambda own: min(0, max(LOWEST_LOGPROB, own))),
]


class Rival(BaseModel):
    token: Text
    logprob: Logprob
    bytes: list[int] | None = None


class Token(Rival):
    top_logprobs: list[Rival] | None = None


class Logprobs(BaseModel):
    content: list[Token] | None = None


class Function(BaseModel):
    name: Text
    arguments: Annotated[Text, BeforeValidator(lambda own: json.dumps(own) if isinstance(own, dict) else own)]


class Call(BaseModel):
    id: Text = ""
    function: Function


class Message(BaseModel):
    content: Text = ""
    refusal: Text = ""
    reasoning: Text = ""
    reasoning_content: Text = ""
    tool_calls: list[Call] | None = None


class Choice(BaseModel):
    message: Message
    finish_reason: str | None = None
    logprobs: Logprobs | None = None


class Details(BaseModel):
    cached_tokens: Count = 0
    reasoning_tokens: Count = 0


class Counts(BaseModel):
    prompt_tokens: Count = 0
    completion_tokens: Count = 0
    prompt_tokens_details: Details | None = None
    completion_tokens_details: Details | None = None


class Reply(BaseModel):
    usage: Counts | None = None

    def add_usage_to(self, usage: Usage) -> None:
        counts = self.usage or Counts()
        usage.prompt_tokens += counts.prompt_tokens
        usage.completion_tokens += counts.completion_tokens
        usage.cached_tokens += (counts.prompt_tokens_details or Details()).cached_tokens
        usage.reasoning_tokens += (counts.completion_tokens_details or Details()).reasoning_tokens


class ChatReply(Reply):
    choices: list[Choice] = Field(min_length=1)


class Embedding(BaseModel):
    index: int = 0
    embedding: list[FiniteFloat] = Field(min_length=1)


class EmbeddingsReply(Reply):
    data: list[Embedding]


Shape = TypeVar("Shape", bound=Reply)


def read_reply(shape: type[Shape], reply: Json) -> Shape:
    try:
        return shape.model_validate(reply)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        raise Mishap(f"the reply is not in OpenAI's format, at `{place}`") from None
