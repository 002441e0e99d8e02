"""A request for text, as a chat completion."""

import json
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from promptmill.core.hosted_fields import SENT_AS_THEY_ARE, refuse_unhosted_fields
from promptmill.core.outcomes import (
    Choice,
    FinishReason,
    RequestError,
    TextOutcome,
    TokenLogprob,
    ToolCall,
    TopLogprob,
    Usage,
)
from promptmill.core.records import Json
from promptmill.core.requests import JobRequest
from promptmill.worker.engine.hosted import replies
from promptmill.worker.engine.hosted.faults import Mishap, Refusal, Unfit
from promptmill.worker.engine.hosted.replies import ChatReply, read_reply
from promptmill.worker.engine.hosted.sender import Caller, Sender

if TYPE_CHECKING:
    from promptmill.core.schemas.compiled import CompiledSchema

_THOUGHT = re.compile(r"\s*<think>(.*?)(?:</think>\s*|\Z)", re.DOTALL)
_FINISH_REASONS: dict[str | None, FinishReason] = {"length": "length", "model_length": "length"}

Read = TypeVar("Read")


class Chat:
    """A model's chat route. It learns which of the fields that no user asked for its server refuses."""

    def __init__(self, sender: Sender, model: str) -> None:
        self.model, self._sender = model, sender
        self._refused: set[str] = set()

    async def complete(self, caller: Caller, asked: Json, optional: Json, read: Callable[[ChatReply], Read]) -> Read:
        while True:
            body = {"model": self.model.partition(":")[2], **asked}
            body |= {name: value for name, value in optional.items() if name not in self._refused}
            if "max_tokens" in self._refused and "max_tokens" in body:  # Ollama would ignore the newer name
                body["max_completion_tokens"] = body.pop("max_tokens")
            try:
                return await self._sender.send(
                    caller, "/chat/completions", body, lambda reply: read(read_reply(ChatReply, reply))
                )
            except Refusal as refusal:
                said = f"{refusal.param} {refusal.message}".lower()
                named = {name for name in optional if name in said}
                named |= {"top_logprobs"} if "logprobs" in named else set()
                named |= {"max_tokens"} if "max_completion_tokens" in said and "support" in said else set()
                if not named & body.keys() or refusal.code not in ("invalid_request", "provider_refused"):
                    raise
                self._refused |= named


class Writing:
    def __init__(self, chat: Chat, request: JobRequest, seed: int) -> None:
        """Raises RequestError."""
        self._chat, self._request, self._seed = chat, request, seed
        self._body: Json = {"messages": messages_of(chat.model, request)}
        self._body |= request.model_dump(include=set(SENT_AS_THEY_ARE), exclude_defaults=True)
        self._body |= request.model_dump(include={"tools", "tool_choice"}, exclude_none=True)
        if request.logprobs is not None:
            self._body |= {"logprobs": True, "top_logprobs": request.logprobs}
        self._schema = None
        if request.response_format and (schema := request.answer_schema) is not None:
            self._schema = _compiled(schema)
            self._body["response_format"] = wanted = request.response_format.model_dump(exclude_none=True)
            if "json_schema" in wanted:
                wanted["json_schema"] |= {"name": wanted["json_schema"].get("name", "answer"), "schema": schema}

    async def run(self, caller: Caller) -> TextOutcome:
        return await self._chat.complete(caller, self._body, {"seed": self._seed}, self._outcome)

    def _outcome(self, reply: ChatReply) -> TextOutcome:
        if len(reply.choices) != self._request.n:
            raise self._ignored("n")
        reply.add_usage_to(usage := Usage())
        return TextOutcome(list(map(self._choice, reply.choices)), usage)

    def _choice(self, given: replies.Choice) -> Choice:
        (reasoning, text), calls = parts_of(given), list(map(_call, given.message.tool_calls or ()))
        finish_reason = _FINISH_REASONS.get(given.finish_reason, "tool_calls" if calls else "stop")
        if finish_reason == "stop" and self._request.must_call:
            raise self._ignored("tool_choice")
        if finish_reason == "stop" and self._schema and (fault := self._schema.fault(text.encode())):
            raise Unfit(f"the answer of {self._chat.model} still breaks the schema: {fault.reason}")
        logprobs = None
        if self._request.logprobs is not None:
            logprobs = list(map(_token_logprob, (given.logprobs and given.logprobs.content) or ()))
            if text and not logprobs:
                raise self._ignored("logprobs")
        return Choice(text, [], finish_reason, logprobs, reasoning=reasoning, tool_calls=calls or None)

    def _ignored(self, field: str) -> RequestError:
        return RequestError(f"{self._chat.model} ignored `{field}`.", param=field, code="provider_refused")


def messages_of(model: str, request: JobRequest) -> list[Json]:
    """Raises RequestError if a hosted model cannot be asked this."""
    refuse_unhosted_fields(model, dict(request))
    if request.messages:
        return [message.model_dump(exclude_none=True) for message in request.messages]
    if not request.as_user_turn:
        message = f"{model} is a hosted model, which takes `messages`, and no raw prompt."
        raise RequestError(message, param="prompt", code="unsupported_parameter")
    return [{"role": "user", "content": request.prompt}]


def parts_of(choice: replies.Choice) -> tuple[str | None, str]:
    """Its reasoning and its answer."""
    message = choice.message
    if choice.finish_reason in ("error", "abort"):
        raise Mishap("the model broke off its answer")
    if choice.finish_reason == "content_filter" or message.refusal:
        raise Refusal(f"The provider withheld the answer. {message.refusal}".strip(), code="content_filter")
    if thought := _THOUGHT.match(message.content):
        return thought[1].strip(), message.content[thought.end() :]
    return message.reasoning or message.reasoning_content or None, message.content


def _compiled(schema: Json) -> "CompiledSchema":
    from promptmill.core.schemas.compiled import compile_schema  # llguidance is slow to load
    from promptmill.core.schemas.document import SchemaError

    try:
        return compile_schema(schema)
    except SchemaError as error:
        message = f"The schema cannot be checked: {error}"
        raise RequestError(message, param="response_format", code="unsupported_constraint") from None


def _call(given: replies.Call) -> ToolCall:
    try:
        arguments = json.dumps({**json.loads(given.function.arguments or "{}")}, ensure_ascii=False)
    except (ValueError, TypeError, RecursionError):
        raise Unfit("the arguments of the model's call are still no JSON object") from None
    return {"id": given.id, "type": "function", "function": {"name": given.function.name, "arguments": arguments}}


def _token_logprob(token: replies.Token) -> TokenLogprob:
    return {**_rival(token), "top_logprobs": list(map(_rival, token.top_logprobs or ()))}


def _rival(rival: replies.Rival) -> TopLogprob:
    return {"token": rival.token, "bytes": rival.bytes or list(rival.token.encode()), "logprob": rival.logprob}
