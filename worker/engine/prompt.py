"""Turns a request into its prompt's tokens."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Literal

from promptmill.core.messages import Message
from promptmill.core.outcomes import RequestError
from promptmill.core.requests import JobRequest
from promptmill.models.chat_template import TemplateRefusal
from promptmill.models.text_format import TextFormat
from promptmill.models.thinking import closes_reasoning, opens_reasoning
from promptmill.models.vocabulary import REASONING_END
from promptmill.worker.engine.answers.tools.conversation import ToolPrompter

HOW_TO_SHORTEN = (
    "Shorten its long text and keep the instruction: in a template, {{ column | truncate(2000) }} keeps a column's "
    "first 2000 characters, and a recipe's chunk step splits it."
)
_TAIL_TOKENS = 12  # enough to spell </think> and the line breaks after it
_MOST_CHARACTERS_PER_TOKEN = 64  # over a whole prompt. Prose has about 4.


@dataclass(frozen=True)
class Prompt:
    token_ids: list[int]
    truncated_tokens: int
    is_chat: bool
    reasoning: Literal["open", "optional"] | None  # None after raw text, and where the answer comes next


@dataclass(frozen=True)
class PromptEncoder:
    text: TextFormat
    context_tokens: int

    @cached_property
    def tools(self) -> ToolPrompter:
        return ToolPrompter(self.text)

    def encode(self, request: JobRequest, today: datetime) -> Prompt:
        """The prompt may be longer than the context."""
        messages = self._messages(request)
        if request.thinking and request.asks_for_reasoning:
            self._require_reasoning(is_chat=messages is not None)
        if messages is not None and request.continue_final_message:
            token_ids = self._continued(self._encode_chat(messages[:-1], request, today), messages[-1].content)
        elif messages is not None:
            token_ids = self._encode_chat(messages, request, today)
        elif request.chat_template_kwargs:
            raise RequestError("`chat_template_kwargs` needs a chat prompt.", param="chat_template_kwargs")
        elif isinstance(request.prompt, str):
            token_ids = self.text.encode_text(request.prompt)
        else:
            token_ids = self.require_known(request.prompt or [], "prompt")
        if not token_ids:
            raise RequestError("The prompt is empty, and the model has no start token.", param=_param(request))
        if request.thinking_budget == 0 and opens_reasoning(self._tail(token_ids)):
            token_ids = token_ids + self.text.thinking.closing_ids
        kept = token_ids[-(request.truncate_prompt_tokens or len(token_ids)) :]
        dropped, tail = len(token_ids) - len(kept), self._tail(kept)
        if messages is None or request.continue_final_message or closes_reasoning(tail):
            return Prompt(kept, dropped, messages is not None, None)
        return Prompt(kept, dropped, True, "open" if opens_reasoning(tail) else "optional")

    def encode_to_fit(self, request: JobRequest, today: datetime) -> Prompt:
        # Tokenizing takes seconds for millions of characters, so a text that is far too long is refused unread.
        characters = sum(message.characters for message in request.messages or [])
        characters += len(request.prompt) if isinstance(request.prompt, str) else 0
        if characters > _MOST_CHARACTERS_PER_TOKEN * self.context_tokens and not request.truncate_prompt_tokens:
            raise self._too_long(request, f"{characters} characters")
        prompt = self.encode(request, today)
        if len(prompt.token_ids) > self.context_tokens:
            raise self._too_long(request, f"{len(prompt.token_ids)} tokens")
        return prompt

    def require_known(self, token_ids: list[int], param: str) -> list[int]:
        size = self.text.vocabulary.size
        if token_ids and max(token_ids) >= size:
            raise RequestError(f"`{param}` has the token id {max(token_ids)}; the last is {size - 1}.", param=param)
        return token_ids

    def _tail(self, token_ids: list[int]) -> str:
        return self.text.vocabulary.with_usual_tags(self.text.vocabulary.decode(token_ids[-_TAIL_TOKENS:]))

    def _continued(self, token_ids: list[int], begun: str) -> list[int]:
        """As if the model had just written `begun`. Text that closes no reasoning is part of the answer."""
        if opens_reasoning(self._tail(token_ids)) and REASONING_END not in begun:
            token_ids = token_ids + self.text.thinking.closing_ids
        return token_ids + self.text.vocabulary.encode_plain(begun)

    def _require_reasoning(self, is_chat: bool) -> None:
        if not self.text.thinking.is_possible:
            reason = "This model does not reason: neither its tokenizer nor its chat template has <think>."
        elif not is_chat:
            reason = "A raw prompt's answer is not split into reasoning and answer."
        else:
            return
        raise RequestError(
            f"{reason} Leave `thinking` out, or turn it off.", param="thinking", code="unsupported_parameter"
        )

    def _too_long(self, request: JobRequest, length: str) -> RequestError:
        return RequestError(
            f"The prompt has {length}, and the model's context holds {self.context_tokens} tokens. " + HOW_TO_SHORTEN,
            param=_param(request),
            code="context_length_exceeded",
        )

    def _messages(self, request: JobRequest) -> list[Message] | None:
        if request.as_user_turn and isinstance(request.prompt, str) and (self.text.template or request.callable_tools):
            return [Message(role="user", content=request.prompt)]
        return request.messages

    def _encode_chat(self, messages: list[Message], request: JobRequest, today: datetime) -> list[int]:
        if self.text.template is None and request.messages:
            raise RequestError("This model has no chat template. Send `prompt`, not `messages`.", param="messages")
        variables, switch = request.chat_template_kwargs or {}, self.text.thinking.switch
        if switch and (request.thinking is not None or request.questions):
            variables = {switch: request.asks_for_reasoning} | variables
        if any(message.role == "system" for message in messages[1:]) and not self.text.takes_later_system_turns:
            messages = _with_one_system_turn(messages)
        if request.date:
            today = datetime.fromisoformat(request.date)
        try:
            tools = request.tools if request.tools and request.callable_tools else []
            if tools or any(message.tool_calls or message.role == "tool" for message in messages):
                return self.tools.encode(messages, tools, today, variables)
            turns = [{"role": message.role, "content": message.content} for message in messages]
            return self.text.encode_chat(turns, today, variables)
        except TemplateRefusal as refusal:
            raise RequestError(f"The model's chat template refuses this: {refusal}", param=_param(request)) from None


def _with_one_system_turn(messages: list[Message]) -> list[Message]:
    joined = "\n\n".join(message.content for message in messages if message.role == "system")
    return [Message(role="system", content=joined), *(message for message in messages if message.role != "system")]


def _param(request: JobRequest) -> str:
    return "prompt" if request.messages is None else "messages"
