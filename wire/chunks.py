"""A job's text, as it arrives, as the choices of OpenAI's stream chunks."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Protocol

from promptmill.core.live_text import Token
from promptmill.core.outcomes import Choice
from promptmill.core.records import Job
from promptmill.core.requests import JobRequest
from promptmill.wire import replies
from promptmill.wire.replies import Echo

ChunkChoice = dict[str, Any]


class Chunker(Protocol):
    def add(self, token: Token) -> Iterator[ChunkChoice]: ...

    def end(self, job: Job) -> Iterator[ChunkChoice]: ...


class ChatChunker:
    def __init__(self) -> None:
        self._opened: set[int] = set()

    def add(self, token: Token) -> Iterator[ChunkChoice]:
        yield from self._open(token.choice)
        parts = {"reasoning_content": token.reasoning, "content": token.text, "tool_calls": token.tool_calls}
        delta = {name: part for name, part in parts.items() if part}
        yield _choice(token.choice, delta=delta, logprobs=replies.chat_logprobs(token.logprobs))

    def end(self, job: Job) -> Iterator[ChunkChoice]:
        for index, stored in enumerate(job.choices):
            yield from self._open(index)
            yield _choice(index, delta={}, **_ending(stored))

    def _open(self, index: int) -> Iterator[ChunkChoice]:
        if index not in self._opened:
            self._opened.add(index)
            yield _choice(index, delta={"role": "assistant", "content": ""})


class TextChunker:
    """For the prompt at `place` in the request's list."""

    def __init__(self, request: JobRequest, place: int, echo: Echo) -> None:
        self._place, self._echo, self._first_index = place, echo, place * request.n
        # A prompt's log-probabilities, and the text of its token ids, come only with the outcome.
        needs_outcome = request.prompt_logprobs or not isinstance(request.prompt, str)
        self._all_at_the_end = echo.without_answer or (echo.with_prompt and needs_outcome)
        self._unsent_prompts = dict.fromkeys(range(request.n), str(request.prompt)) if echo.with_prompt else {}
        self._offsets: Counter[int] = Counter()

    def add(self, token: Token) -> Iterator[ChunkChoice]:
        if self._all_at_the_end:
            return
        logprobs = None
        if token.logprobs:
            logprobs = replies.text_logprobs(token.logprobs, self._offsets[token.choice])
            self._offsets[token.choice] += sum(map(replies.characters_begun, token.logprobs))
        text = self._unsent_prompts.pop(token.choice, "") + token.text
        yield _choice(self._first_index + token.choice, text=text, logprobs=logprobs)

    def end(self, job: Job) -> Iterator[ChunkChoice]:
        if self._all_at_the_end:
            yield from map(dict, replies.text_choices(job, self._place, self._echo))
            return
        for index, stored in enumerate(job.choices):
            yield _choice(self._first_index + index, text=self._unsent_prompts.pop(index, ""), **_ending(stored))


def _choice(index: int, **fields: Any) -> ChunkChoice:
    return {"index": index, "logprobs": None, "finish_reason": None, **fields}


def _ending(stored: Choice) -> dict[str, Any]:
    return {"finish_reason": stored.finish_reason, **({"closed_early": True} if stored.closed_early else {})}
