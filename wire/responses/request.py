"""A request to /v1/responses. It is reworded as a chat completion's, which makes the job."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, Literal, Self

from pydantic import Field

from promptmill.core.fields import UNSTORABLE, JsonObject, Text
from promptmill.core.outcomes import RequestError
from promptmill.core.records import Job, Json
from promptmill.core.requests import JobRequest
from promptmill.core.tools import Function, FunctionName
from promptmill.core.validation import shown, validate
from promptmill.wire.fields import Nullable, lacking, refuse_lacking_fields
from promptmill.wire.requests import ChatRequest, Effort, SharedFields
from promptmill.wire.responses.items import InputItem, as_messages, readable

_LOGPROBS = "message.output_text.logprobs"
_BETWEEN_INSTRUCTIONS = "\n\n"
_LACKING = {
    "access_programs": "An access program",
    "background_options": "A completion window",
    "context_management": "Compaction",
    "conversation": "A conversation object (use `previous_response_id`)",
    "image": "Image input",
    "prompt": "A stored prompt (use `input`)",
}
# A job's fields, by the names that they have here.
_OWN_NAMES = {
    "messages": "input",
    "max_tokens": "max_output_tokens",
    "response_format": "text.format",
    "logprobs": "top_logprobs",
    "reasoning_effort": "reasoning.effort",
    "thinking": "reasoning.effort",
}
_AS_IN_CHAT = SharedFields.model_fields.keys() - {"tools", "tool_choice"}
_ECHOED = {
    *("background", "instructions", "max_output_tokens", "metadata", "parallel_tool_calls", "previous_response_id"),
    *("reasoning", "store", "temperature", "text", "tool_choice", "tools", "top_logprobs", "top_p", "user"),
}


class FunctionTool(Function, Nullable):
    type: Literal["function"]
    output_schema: JsonObject | None = Field(None, exclude=True, description="Without effect.")


class NamedFunction(FunctionName):
    type: Literal["function"]


class ChosenFunctions(Nullable):
    type: Literal["function", "allowed_tools"]
    name: str | None = None
    mode: Literal["auto", "required"] | None = None
    tools: list[NamedFunction] | None = None

    def for_chat(self) -> Json:
        if self.type == "function":
            return _nested(self)
        allowed = {"mode": self.mode, "tools": list(map(_nested, self.tools or ()))}
        return {"type": self.type, "allowed_tools": allowed}


class AnswerFormat(Nullable):
    type: Literal["text", "json_object", "json_schema"]
    name: Text = "answer"
    description: Text | None = None
    strict: bool | None = None
    schema_: JsonObject | None = Field(None, alias="schema")

    def for_chat(self) -> Json:
        if (self.type == "json_schema") != (self.schema_ is not None):
            message = "`text.format` needs a `schema` when its `type` is 'json_schema', and only then."
            raise RequestError(message, param="text.format.schema", code="invalid_value")
        return _nested(self) if self.type == "json_schema" else {"type": self.type}


class TextOptions(Nullable):
    format: AnswerFormat | None = None


class ReasoningOptions(Nullable):
    effort: Effort | None = None
    summary: Literal["auto", "concise", "detailed"] | None = Field(None, description="The reasoning comes whole.")
    generate_summary: Literal["auto", "concise", "detailed"] | None = None
    context: Literal["auto", "current_turn"] | None = None
    mode: Literal["standard"] | None = None


class ResponseRequest(SharedFields):
    input: Text | list[InputItem] = Field(
        description="A user's turn, or items: `message`, `function_call`, `function_call_output`, `reasoning`."
    )
    instructions: Text | None = Field(None, description="A system turn, which a later response does not inherit.")
    previous_response_id: str | None = Field(None, description="Go on from that response's input and output.")
    background: bool = Field(False, description="Answer at once, and go on without the client.")
    store: bool = Field(True, description="If false, the job is deleted once it has been answered.")
    max_output_tokens: int | None = Field(None, ge=1, lt=2**31, description="At this limit the status is `incomplete`.")
    text: TextOptions | None = Field(None, description="Its `format` asks for JSON, optionally to a schema.")
    reasoning: ReasoningOptions | None = Field(
        None, description="Its `effort` sets `thinking`. The reasoning comes whole, with no `summary`."
    )
    tools: list[FunctionTool] | None = Field(None, description="Functions that the model may call.")  # type: ignore[assignment]
    tool_choice: Literal["none", "auto", "required"] | ChosenFunctions | None = Field(  # type: ignore[assignment]
        None, description="Whether it may or must call one, and which."
    )
    include: list[str] = Field([], description=f"Only `{_LOGPROBS}` adds anything.")
    top_logprobs: int | None = Field(
        None, ge=0, le=20, description="Rivals to report for each token. A stream has them at its end."
    )
    max_tool_calls: int | None = Field(None, description="Without effect: it counts calls of hosted tools.")
    truncation: Literal["disabled"] = Field("disabled", description="A prompt is never cut.")
    storage_routing: JsonObject | None = Field(None, description="Without effect.")

    @classmethod
    def parse(cls, data: Any) -> Self:
        if isinstance(data, dict):
            _refuse_lacking(data)
            if isinstance(items := data.get("input"), list):
                data = data | {"input": [readable(item, f"input[{index}]") for index, item in enumerate(items)]}
        body = validate(cls, data)
        if body.background and not body.store:
            raise RequestError("`background` needs `store`, or nobody could fetch the response.", param="store")
        return body

    def to_job(self, defaults: Json, earlier: Sequence[Json] = ()) -> JobRequest:
        """`earlier` is the conversation of `previous_response_id`."""
        own = [{"role": "user", "content": self.input}] if isinstance(self.input, str) else as_messages(self.input)
        messages = _instructed([*earlier, *own], self.instructions)
        shared = self.model_dump(include=_AS_IN_CHAT, exclude_unset=True)
        try:
            chat = ChatRequest.parse(shared | self._reworded() | {"messages": messages})
            (job,) = chat.to_jobs(defaults)
        except RequestError as error:
            raise RequestError(own_words(error.message), param=own_param(error.param), code=error.code) from None
        if self.prompt_logprobs is not False:
            raise lacking("Scoring the prompt of a response", "prompt_logprobs")
        if job.n > 1:
            raise lacking("More than one answer in a response", "n")
        return job

    def reply_fields(self) -> Json:
        """What a response repeats of its request. It is kept as the job's `fields`."""
        echoed = self.model_dump(include=_ECHOED, exclude_none=True, by_alias=True)
        if self.text and self.text.format and self.text.format.type != "json_schema":
            echoed["text"] = {"format": self.text.format.for_chat()}
        return echoed

    def _reworded(self) -> Json:
        choice = self.tool_choice
        fields = {
            "max_tokens": self.max_output_tokens,
            "response_format": self.text and self.text.format and self.text.format.for_chat(),
            "reasoning_effort": self.reasoning and self.reasoning.effort,
            "tools": None if self.tools is None else list(map(_nested, self.tools)),
            "tool_choice": choice.for_chat() if isinstance(choice, ChosenFunctions) else choice,
            "logprobs": True if self.top_logprobs or _LOGPROBS in self.include else None,
            "top_logprobs": self.top_logprobs,
        }
        return {name: value for name, value in fields.items() if value is not None}


def conversation(job: Job, fields: Json) -> list[Json]:
    """A job holds all turns before its own, so a chain is never walked, and outlives its earlier responses."""
    choice = job.choices[0]
    calls = {"tool_calls": choice.tool_calls} if choice.tool_calls else {}
    asked = _uninstructed(job.request["messages"], fields.get("instructions"))
    text = UNSTORABLE.sub("\ufffd", choice.text)  # a model can write a NUL, which no request may hold
    return [*asked, {"role": "assistant", "content": text, **calls}]


def own_param(param: str | None) -> str | None:
    """A job's field, as this request has it. The places of messages are not those of items."""
    name = re.split(r"[.\[]", param or "")[0]
    return _OWN_NAMES.get(name) or (param and param.replace(".function.", "."))


def own_words(message: str) -> str:
    return re.sub(r"`([\w.\[\]]+)`", lambda field: f"`{own_param(field[1])}`", message)


def _instructed(messages: list[Json], instructions: str | None) -> list[Json]:
    """A model was trained on one system turn, so the instructions join any that opens the input."""
    if not instructions:
        return messages
    opening = [*takewhile(lambda message: message["role"] in ("system", "developer"), messages)]
    joined = _BETWEEN_INSTRUCTIONS.join([instructions, *(message["content"] for message in opening)])
    return [{"role": "system", "content": joined}, *messages[len(opening) :]]


def _uninstructed(messages: list[Json], instructions: str | None) -> list[Json]:
    if not instructions:
        return messages
    first, *rest = messages
    own = first["content"].removeprefix(instructions).removeprefix(_BETWEEN_INSTRUCTIONS)
    return [first | {"content": own}, *rest] if own else rest


def _nested(flat: FunctionTool | NamedFunction | ChosenFunctions | AnswerFormat) -> Json:
    """Chat completions keep the other fields one level down, under the name of the type."""
    return {"type": flat.type, flat.type: flat.model_dump(exclude={"type"}, exclude_none=True, by_alias=True)}


def _refuse_lacking(data: Json) -> None:
    refuse_lacking_fields(data)
    refuse_lacking_fields(data.get("text"), "text.")
    for name, feature in _LACKING.items():
        if data.get(name):
            raise lacking(feature, name)
    for name in ("messages", "max_tokens", "response_format", "logprobs", "reasoning_effort"):
        if data.get(name) is not None:
            message = f"`{name}` belongs to chat completions. Here it is `{_OWN_NAMES[name]}`."
            raise RequestError(message, param=name, code="unknown_parameter")
    if data.get("truncation") == "auto":
        raise lacking("Dropping early turns", "truncation")
    tools = data["tools"] if isinstance(data.get("tools"), list) else []
    places = {f"tools[{index}]": tool for index, tool in enumerate(tools)} | {"tool_choice": data.get("tool_choice")}
    for place, tool in places.items():
        if isinstance(tool, dict) and tool.get("type", "function") not in ("function", "allowed_tools"):
            raise lacking(f"A tool of type {shown(tool['type'])}", f"{place}.type")
        refuse_lacking_fields(tool, f"{place}.")
