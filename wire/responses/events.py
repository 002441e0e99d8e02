"""A job's text as a response's numbered events.

Text arrives token by token while a job runs, and in one piece afterwards. It is cut again at places that depend on the
text alone, so every replay has the same events under the same numbers, and none of them needs to be stored.
"""

import re
from collections.abc import Iterator
from typing import Any

from promptmill.core.live_text import Token
from promptmill.core.outcomes import TokenLogprob
from promptmill.core.records import Job, Json
from promptmill.wire.responses.reply import Item, Kind, blank_response, last_item_status, response

_DELTA = re.compile(r".\S{0,11}", re.DOTALL)  # a word with the space before it; short, for scripts without spaces
_TEXT_EVENTS = {
    "reasoning": "response.reasoning_text",
    "message": "response.output_text",
    "function_call": "response.function_call_arguments",
}


class ResponseEvents:
    def __init__(self, job: Job, fields: Json) -> None:
        self._job, self._fields = job, fields
        self._count = 0
        self._item: Item | None = None  # the one being written
        self._sent: list[str] = []
        self._held = ""  # its last delta, which may yet grow

    def begin(self) -> Iterator[Json]:
        in_background = self._fields["background"]
        created = blank_response(self._job, self._fields, "queued" if in_background else "in_progress")
        yield self.event("response.created", response=created)
        if in_background:
            yield self.event("response.queued", response=created)

    def add(self, token: Token) -> Iterator[Json]:
        texts: tuple[tuple[Kind, str], ...] = (("reasoning", token.reasoning), ("message", token.text))
        for kind, text in texts:
            if text:
                if self._item is None or self._item.kind != kind:
                    yield from self._open(kind)
                yield from self._write(text)
        for delta in token.tool_calls:
            if "id" in delta:
                yield from self._open("function_call", delta["id"], delta["function"]["name"])
            yield from self._write(delta["function"]["arguments"])

    def end(self, job: Job) -> Iterator[Json]:
        if job.outcome and not job.error:
            if self._item is None:
                yield from self._open("message")
            yield from self._close(last_item_status(job), job.choices[0].logprobs)
        ended = response(job, self._fields)
        # OpenAI has no event for a cancelled response.
        yield self.event(f"response.{ended['status'].replace('cancelled', 'incomplete')}", response=ended)

    def event(self, name: str, /, **fields: Any) -> Json:
        self._count += 1
        return {"type": name, "sequence_number": self._count - 1, **fields}

    def _open(self, kind: Kind, *call: str) -> Iterator[Json]:
        if self._item is None:
            yield self.event("response.in_progress", response=blank_response(self._job, self._fields, "in_progress"))
        yield from self._close("completed")
        self._item = item = Item(self._job.id, self._item.place + 1 if self._item else 0, kind, *call)
        self._sent, self._held = [], ""
        yield self.event("response.output_item.added", output_index=item.place, item=item.view("", "in_progress"))
        if kind != "function_call":
            yield self._of_item("response.content_part.added", part=item.part(""))

    def _write(self, text: str) -> Iterator[Json]:
        *whole, self._held = _DELTA.findall(self._held + text) or [""]
        yield from map(self._delta, whole)

    def _close(self, status: str, logprobs: list[TokenLogprob] | None = None) -> Iterator[Json]:
        if (item := self._item) is None:
            return
        if self._held:
            yield self._delta(self._held)
        text = "".join(self._sent)
        if item.kind == "function_call":
            yield self._of_text("done", name=item.name, arguments=text)
        else:
            yield self._of_text("done", logprobs, text=text)
            yield self._of_item("response.content_part.done", part=item.part(text, logprobs))
        yield self.event("response.output_item.done", output_index=item.place, item=item.view(text, status, logprobs))

    def _delta(self, text: str) -> Json:
        self._sent.append(text)
        return self._of_text("delta", delta=text)

    def _of_text(self, step: str, logprobs: list[TokenLogprob] | None = None, **fields: Any) -> Json:
        assert self._item
        if self._item.kind == "message":
            fields["logprobs"] = logprobs or []
        return self._of_item(f"{_TEXT_EVENTS[self._item.kind]}.{step}", **fields)

    def _of_item(self, name: str, /, **fields: Any) -> Json:
        assert self._item
        if self._item.kind != "function_call":
            fields["content_index"] = 0
        return self.event(name, item_id=self._item.id, output_index=self._item.place, **fields)
