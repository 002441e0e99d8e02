"""OpenAI's two completion requests, and the jobs that they stand for."""

import json
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, field_validator

from promptmill.core.fields import FilledText, Text, TokenId
from promptmill.core.outcomes import RequestError
from promptmill.core.requests import JobRequest, Sampling
from promptmill.core.validation import shown, validate
from promptmill.wire.fields import OLD_CALLS, Metadata, Nullable, lacking, refuse_lacking_fields, text_of
from promptmill.wire.replies import Echo

DEFAULT_COMPLETION_TOKENS = 16  # OpenAI's default for /v1/completions; chat has none
MAX_PROMPTS = 2048  # they are accepted in one transaction, which every other writer waits for
MAX_REPEATED_BYTES = 16 * 2**20  # each prompt's job stores the other fields again
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
THINKING_BY_EFFORT = {
    "none": "off",
    "minimal": 64,
    "low": 256,
    "medium": 1024,
    "high": 4096,
    "xhigh": "on",
    "max": "on",
}


class TextPart(Nullable):
    type: Literal["text"]
    text: Text
    prompt_cache_breakpoint: Any = None


class ChatFunctionCall(Nullable):
    name: str
    arguments: str | dict[str, Any] = ""
    parsed_arguments: Any = Field(None, exclude=True)  # added by the openai package's parse()


class ChatToolCall(Nullable):
    id: str | None = None
    type: Literal["function"] = "function"
    function: ChatFunctionCall
    index: int | None = Field(None, exclude=True)  # left over from a stream


class ChatMessage(Nullable):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Text | list[TextPart] | None = None
    tool_calls: list[ChatToolCall] | None = None
    tool_call_id: str | None = None
    # Accepted so that a reply can be appended to the conversation as it is. The model sees none of them.
    name: str | None = None
    refusal: str | None = None
    annotations: list[Any] | None = None
    reasoning_content: str | None = None
    parsed: Any = None  # added by the openai package's parse()

    def for_template(self) -> dict[str, Any]:
        message = self.model_dump(include={"content", "tool_calls", "tool_call_id"}, exclude_none=True)
        if isinstance(self.content, list):
            message["content"] = text_of(self.content)
        if not self.tool_calls:
            message.pop("tool_calls", None)
        return {"role": "system" if self.role == "developer" else self.role, **message}


class StreamOptions(Nullable):
    include_usage: bool = False
    include_obfuscation: bool | None = None


class SharedFields(Sampling, Nullable):
    model: FilledText | None = Field(None, description="Defaults to the service's model.")
    reasoning_effort: Effort | None = Field(None, description="OpenAI's way to set `thinking`.")
    prompt_logprobs: bool | int = Field(False, description="0 scores the prompt.")  # type: ignore[assignment]
    stream: bool = Field(False, description="Send the answer as server-sent events.")
    stream_options: StreamOptions | None = Field(
        None, description="With `include_usage`, a last chunk has the token counts."
    )
    user: str | None = Field(None, description="Without effect.")
    metadata: Metadata | None = Field(None, description="Without effect.")
    store: bool | None = Field(None, description="Without effect.")
    service_tier: str | None = Field(None, description="Without effect.")
    safety_identifier: str | None = Field(None, description="Without effect.")
    prompt_cache_key: str | None = Field(None, description="Without effect.")
    prompt_cache_retention: str | None = Field(None, description="Without effect.")
    prompt_cache_options: dict[str, Any] | None = Field(None, description="Without effect.")

    @field_validator("prompt_logprobs")
    @classmethod
    def _goes_with_logprobs(cls, wanted: Any, info: Any) -> Any:
        return wanted  # here it brings its own

    @classmethod
    def parse(cls, data: Any) -> Self:
        _refuse_lacking_features(data)
        return validate(cls, data)

    @property
    def include_usage(self) -> bool:
        return self.stream_options is not None and self.stream_options.include_usage

    def _job_fields(self, defaults: dict[str, Any]) -> dict[str, Any]:
        given = self.model_fields_set & JobRequest.model_fields.keys() - {"prompt", "messages"}
        if self.reasoning_effort:
            if self.thinking is not None:
                raise RequestError("Give `reasoning_effort` or `thinking`, not both.", param="reasoning_effort")
            defaults = defaults | {"thinking": THINKING_BY_EFFORT[self.reasoning_effort]}
        return defaults | {name: _plain(getattr(self, name)) for name in given}

    def _scoring(self, fields: dict[str, Any]) -> dict[str, Any]:
        """What vLLM's `prompt_logprobs`, a count of rivals, adds to a job's `fields`."""
        if self.prompt_logprobs is False:
            return {}
        if self.prompt_logprobs or self.stream:
            raise lacking(
                "Other than 0, or in a stream, scoring the prompt (use `echo` with `logprobs`)", "prompt_logprobs"
            )
        return {"prompt_logprobs": True, "return_prompt_ids": True, "logprobs": fields.get("logprobs") or 0}


class ChatRequest(SharedFields):
    messages: list[ChatMessage] = Field(min_length=1, description="The conversation.")
    max_completion_tokens: int | None = Field(None, ge=1, lt=2**31, description="Takes the place of `max_tokens`.")
    logprobs: bool = Field(False, description="Report the log-probability of each token.")
    top_logprobs: int | None = Field(None, ge=0, le=20, description="With `logprobs`, report this many rivals.")
    continue_final_message: bool = Field(False, description="Go on writing the last message, which is the assistant's.")

    def to_jobs(self, defaults: dict[str, Any]) -> list[JobRequest]:
        if self.top_logprobs and not self.logprobs:
            raise RequestError("`top_logprobs` needs `logprobs` to be true.", param="top_logprobs")
        fields = self._job_fields(defaults)
        if "logprobs" in self.model_fields_set:
            fields["logprobs"] = (self.top_logprobs or 0) if self.logprobs else None
        if self.max_completion_tokens is not None:
            fields["max_tokens"] = self.max_completion_tokens
        fields |= self._scoring(fields)
        return [validate(JobRequest, fields | {"messages": [message.for_template() for message in self.messages]})]


class CompletionRequest(SharedFields):
    prompt: Text | list[TokenId] | list[Text] | list[list[TokenId]] = Field(description="One prompt, or several.")
    max_tokens: int | None = Field(None, ge=0, lt=2**31, description="16 by default. 0 with `echo` scores the prompt.")
    echo: bool = Field(False, description="Put the prompt before the answer.")
    best_of: int | None = Field(None, description="Accepted only if it equals `n`.")

    @property
    def echoing(self) -> Echo:
        return Echo(self.echo, self.max_tokens == 0)

    @property
    def prompts(self) -> list[Any]:
        several = isinstance(self.prompt, list) and self.prompt and not isinstance(self.prompt[0], int)
        return list(self.prompt) if several else [self.prompt]

    def to_jobs(self, defaults: dict[str, Any]) -> list[JobRequest]:
        if self.best_of not in (None, self.n):
            raise lacking("Ranking `best_of` candidates", "best_of")
        if self.prompt == []:
            raise RequestError("`prompt` is an empty array.", param="prompt")
        if len(self.prompts) > MAX_PROMPTS:
            message = f"`prompt` lists {len(self.prompts):,} prompts; the limit is {MAX_PROMPTS:,}. Use a batch."
            raise RequestError(message, param="prompt", code="limit_exceeded")
        fields = {"max_tokens": DEFAULT_COMPLETION_TOKENS} | self._job_fields(defaults)
        if (repeated := (len(self.prompts) - 1) * len(json.dumps(fields, default=str))) > MAX_REPEATED_BYTES:
            message = (
                f"The other fields, repeated for each prompt, take {repeated:,} bytes;"
                f" the limit is {MAX_REPEATED_BYTES:,}. Send fewer prompts at a time."
            )
            raise RequestError(message, param="prompt", code="limit_exceeded")
        if self.max_tokens == 0:
            fields["max_tokens"] = 1  # the engine always makes a token; the reply leaves it out
        if self.echo and self.logprobs is not None:
            fields["prompt_logprobs"] = True
        fields |= self._scoring(fields)
        return [validate(JobRequest, fields | {"prompt": prompt}) for prompt in self.prompts]


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    return value.model_dump(exclude_unset=True, by_alias=True) if isinstance(value, BaseModel) else value


def _refuse_lacking_features(data: Any, place: str = "") -> None:
    if not isinstance(data, dict):
        return
    refuse_lacking_fields(data, place)
    if place:
        _refuse_lacking_content(data, place)
        return
    for index, tool in enumerate(data["tools"] if isinstance(data.get("tools"), list) else []):
        if isinstance(tool, dict) and tool.get("type", "function") != "function":
            raise lacking(f"A tool of type {shown(tool['type'])}", f"tools[{index}].type")
    if isinstance(data.get("messages"), list):
        for index, message in enumerate(data["messages"]):
            _refuse_lacking_features(message, f"messages[{index}].")


def _refuse_lacking_content(message: dict[str, Any], place: str) -> None:
    if message.get("role") == "function":
        raise lacking(OLD_CALLS, f"{place}role")
    parts = message.get("content")
    for index, part in enumerate(parts if isinstance(parts, list) else []):
        if isinstance(part, dict) and part.get("type", "text") != "text":
            raise lacking(f"Content of type {shown(part['type'])}", f"{place}content[{index}].type")
