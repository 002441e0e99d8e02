"""Puts tools, earlier calls and their results into a prompt. What the template does not do, plain text does."""

import hashlib
import json
from contextlib import suppress
from datetime import datetime
from itertools import chain, groupby
from typing import Any

from promptmill.core.messages import Message
from promptmill.core.tools import Function, Tool
from promptmill.models.chat_template import Messages, TemplateRefusal
from promptmill.models.plain_text import any_of, marked, marked_throughout
from promptmill.models.text_format import TextFormat
from promptmill.worker.engine.answers.tools.formats import TAGGED_JSON, own_format

_INSTRUCTION = """You can call these functions:
{tools}

To call one, write its name and arguments like this, and its result will be sent to you:
<tool_call>
{{"name": "NAME", "arguments": {{...}}}}
</tool_call>
If you need no function, or already have its result, answer in plain words."""
_PROBE = "probe_7341"
_OTHER_PROBE = "sample_5290"
_ID_CHARS = 9  # Mistral's templates take no other length


class ToolPrompter:
    """It learns what a template can do by rendering samples."""

    def __init__(self, text: TextFormat) -> None:
        self._text = text
        # Many tokenizers do not call the tags around calls and results special.
        tags = {token.content for token in text.vocabulary.added.values() if _is_tool_tag(token.content)}
        self._controls, self._assistant_controls = (any_of(tokens | tags) for tokens in text.control_tokens)
        own = own_format(text)
        user, system = {"role": "user", "content": "Hello"}, {"role": "system", "content": ""}
        tools = [Tool(type="function", function=Function(name=_PROBE)).for_template()]
        self._takes_system = self._shows([system | {"content": _PROBE}, user])
        self._takes_tools = own is not None and self._shows([user], tools=tools)
        self._takes_tools_in_system = own is not None and self._shows([system | {"tools": _PROBE}, user])  # Phi
        is_native = self._takes_tools or self._takes_tools_in_system
        self.format = own if own and is_native else TAGGED_JSON
        self._takes_calls = is_native and self._shows([user, *_sample_exchange(_PROBE, "")])
        self._takes_results = is_native and self._shows([user, *_sample_exchange("f", _PROBE)])
        # Gemma 4's template writes a turn's text after its results, where it reads as the answer and ends the turn.
        self._start_id = text.vocabulary.id_of(self.format.start)
        exchange = self._rendered([user, *_sample_exchange("f", _PROBE, _OTHER_PROBE)])
        self._misplaces_text = self._takes_calls and _OTHER_PROBE in exchange.partition(_PROBE)[2]

    def encode(
        self, messages: list[Message], tools: list[Tool], today: datetime, variables: dict[str, Any]
    ) -> list[int]:
        """Only the template and the call format make control tokens. Raises TemplateRefusal."""
        turns = self._turns(messages)
        described = marked_throughout(self._controls, [tool.for_template() for tool in tools])
        if tools and self._takes_tools:
            variables = variables | {"tools": described}
        elif tools:
            turns = self._with_tools(turns, tools)
        if self._text.template is None:
            return self._text.encode_text(f"{turns[0]['content']}\n")
        if not self._misplaces_text:
            return self._text.template(turns, today, variables)
        silent = [turn | {"content": ""} if "tool_calls" in turn else turn for turn in turns]
        return self._with_texts_before_calls(self._text.template(silent, today, variables), turns)

    def _with_texts_before_calls(self, token_ids: list[int], turns: Messages) -> list[int]:
        """Where the model wrote them."""
        texts = [turn["content"] * (n == 0) for turn in turns for n in range(len(turn.get("tool_calls", ())))]
        starts = [place for place, token_id in enumerate(token_ids) if token_id == self._start_id]
        pieces, end = [], len(token_ids)
        for start, text in zip(reversed(starts), reversed(texts), strict=False):
            pieces += [token_ids[start:end], self._text.vocabulary.encode(text.strip())]
            end = start
        return [*token_ids[:end], *chain.from_iterable(reversed(pieces))]

    def _with_tools(self, turns: Messages, tools: list[Tool]) -> Messages:
        if turns[0]["role"] != "system" and self._takes_system:
            turns = [{"role": "system", "content": ""}, *turns]
        first, *rest = turns
        lines = [self._as_text(json.dumps(tool.for_template()["function"], ensure_ascii=False)) for tool in tools]
        if self._takes_tools_in_system:
            return [first | {"tools": f"[{', '.join(lines)}]"}, *rest]
        parts = [first["content"], _INSTRUCTION.format(tools="\n".join(lines))]
        content = "\n\n".join(filter(None, parts if first["role"] == "system" else reversed(parts)))
        return [first | {"content": content}, *rest]

    def _turns(self, messages: list[Message]) -> Messages:
        turns: Messages = []
        calls: list[dict[str, Any]] = []  # of the last turn
        for are_results, group in groupby(messages, lambda message: message.role == "tool"):
            if are_results:
                turns += self._results(list(group), calls)
                continue
            for message in group:
                calls = self._calls(message, len(turns))
                turns.append(self._turn(message, calls))
        return turns

    def _calls(self, message: Message, place: int) -> list[dict[str, Any]]:
        return [
            {
                "id": _short_id(call.id or f"{place}/{index}"),
                "type": "function",
                "function": {
                    "name": call.function.name,
                    "arguments": marked_throughout(self._controls, call.function.parsed_arguments),
                },
            }
            for index, call in enumerate(message.tool_calls or ())
        ]

    def _turn(self, message: Message, calls: list[dict[str, Any]]) -> dict[str, Any]:
        content = marked(self._assistant_controls if message.role == "assistant" else self._controls, message.content)
        if message.tool_calls and self._takes_calls:
            return {"role": message.role, "content": content, "tool_calls": calls}
        if message.tool_calls:
            made = [(call.function.name, call.function.parsed_arguments) for call in message.tool_calls]
            content = "\n".join(filter(None, (content, self.format.written(made, self._as_text))))
        return {"role": message.role, "content": content}

    def _results(self, results: list[Message], calls: list[dict[str, Any]]) -> Messages:
        """In the order of their calls, as most templates show no ids."""
        places = {call["id"]: place for place, call in enumerate(calls)}
        results = sorted(results, key=lambda result: places.get(_short_id(result.tool_call_id or ""), len(calls)))
        texts = [self._as_text(result.content) for result in results]
        if not self._takes_results:
            tagged = (f"<tool_response>\n{text}\n</tool_response>" for text in texts)
            return [{"role": "user", "content": "\n".join(tagged)}]
        names = {call["id"]: call["function"]["name"] for call in calls}
        unanswered = iter(names)
        ids = [_short_id(own.tool_call_id) if own.tool_call_id else next(unanswered, _short_id("")) for own in results]
        return [
            {"role": "tool", "content": text, "tool_call_id": call_id, "name": names.get(call_id, "")}
            for text, call_id in zip(texts, ids, strict=True)
        ]

    def _as_text(self, text: str) -> str:
        return marked(self._controls, text)

    def _shows(self, turns: Messages, **variables: Any) -> bool:
        return _PROBE in self._rendered(turns, **variables)

    def _rendered(self, turns: Messages, **variables: Any) -> str:
        with suppress(TemplateRefusal):
            if self._text.template:
                return self._text.vocabulary.decode(self._text.template(turns, datetime.min, variables))
        return ""


def _is_tool_tag(token: str) -> bool:
    return token[:1] in "<[" and any(word in token.lower() for word in ("tool", "[args]", '|"|'))


def _short_id(call_id: str) -> str:
    return hashlib.sha256(call_id.encode()).hexdigest()[:_ID_CHARS]


def _sample_exchange(name: str, result: str, text: str = "") -> Messages:
    call = {"id": _short_id(""), "type": "function", "function": {"name": name, "arguments": {}}}
    return [
        {"role": "assistant", "content": text, "tool_calls": [call]},
        {"role": "tool", "content": result, "tool_call_id": call["id"], "name": "f"},
    ]
