"""Turns pieces that may repeat, go missing or start over into a stream that says each character once."""

import re
import zlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from promptmill.core.live_text import Token, call_deltas, calls_as_text
from promptmill.core.outcomes import Choice, TokenLogprob
from promptmill.queueing.token_log import TextPiece

_EVENT_ID = re.compile(r"([0-9]{1,9}(?:,[0-9]{1,9})*)-([0-9a-f]{8})")


class Reset(NamedTuple):
    """What was streamed is not how the text begins after all. Discard it; the stream starts again."""

    event_id: str = "0-00000000"


class _Text:
    """One choice, as the current attempt has it: its reasoning, then its answer, then its calls."""

    def __init__(self) -> None:
        self.parts: list[str] = []
        self.reasoning_chars = self.answer_chars = 0
        self.call_starts: list[int] = []
        self.chars = 0
        self.logprobs: list[TokenLogprob] = []

    def add(self, text: str, logprobs: list[TokenLogprob] | None, reasoning: str, calls: str) -> None:
        self.parts.append(reasoning + text + calls)
        self.chars += len(self.parts[-1])
        self.reasoning_chars += len(reasoning)
        self.answer_chars += len(text)
        self.call_starts += [self.chars - len(calls) + found.start() for found in re.finditer("\n", calls)]
        self.logprobs += logprobs or []

    def split(self, stretch: str, start: int) -> tuple[str, str, str]:
        """The reasoning, the answer and the calls within the stretch that begins at character `start`."""
        answer = max(0, self.reasoning_chars - start)
        calls = max(0, self.reasoning_chars + self.answer_chars - start)
        return stretch[:answer], stretch[answer:calls], stretch[calls:]


class Transcript:
    def __init__(self, last_event_id: str | None = None) -> None:
        """An id that is malformed, or from another job, leads to a `Reset`."""
        self.attempt = 0
        self._additions_seen = 0
        self._texts: defaultdict[int, _Text] = defaultdict(_Text)
        self._said: defaultdict[int, int] = defaultdict(int)  # characters, by choice
        self._said_logprobs: defaultdict[int, int] = defaultdict(int)
        self._checksums: defaultdict[int, int] = defaultdict(int)
        self._unconfirmed: int | None = None  # the checksum of what was said, until this attempt has got as far
        if last_event_id:
            match = _EVENT_ID.fullmatch(last_event_id)
            self._said.update(enumerate(map(int, match[1].split(","))) if match else ())
            self._unconfirmed = int(match[2], 16) if match else -1

    def follows(self, piece: TextPiece) -> bool:
        """False if additions before this piece are missing."""
        return piece.attempt < self.attempt or piece.start <= (
            self._additions_seen if piece.attempt == self.attempt else 0
        )

    def add(self, piece: TextPiece) -> Iterator[Token | Reset]:
        if piece.attempt < self.attempt or not self.follows(piece):
            return
        if piece.attempt > self.attempt:
            self._start_over()
            self.attempt = piece.attempt
        news: defaultdict[int, _Text] = defaultdict(_Text)
        for choice, text, logprobs, reasoning, calls in piece.additions[self._additions_seen - piece.start :]:
            self._additions_seen += 1
            self._texts[choice].add(text, logprobs, reasoning, calls)
            news[choice].add(text, logprobs, reasoning, calls)
        if self._unconfirmed is None:
            for choice, new in news.items():
                yield self._say(choice, "".join(new.parts), new.logprobs or None)
        elif all(len(self._text(c)) >= said for c, said in self._said.items()):
            yield from self._confirm()

    def end(self, choices: Sequence[Choice]) -> Iterator[Token | Reset]:
        """The stored outcome has the last word."""
        self._start_over()
        for index, choice in enumerate(choices):
            calls = calls_as_text(choice.tool_calls or ())
            self._texts[index].add(choice.text, choice.logprobs, choice.reasoning or "", calls)
        yield from self._confirm()

    def _text(self, choice: int) -> str:
        return "".join(self._texts[choice].parts)

    def _start_over(self) -> None:
        if self._unconfirmed is None and (self._checksums or self._said_logprobs):
            self._unconfirmed = self._checksum()
        self._additions_seen = 0
        self._texts.clear()

    def _confirm(self) -> Iterator[Token | Reset]:
        """Compare this attempt's text with what was said, then say the rest."""
        self._checksums = defaultdict(
            int, {c: self._crc(c, 0, self._text(c)[:said], 0) for c, said in self._said.items()}
        )
        if self._unconfirmed not in (None, self._checksum()):
            for counts in (self._said, self._said_logprobs, self._checksums):
                counts.clear()
            yield Reset()
        self._unconfirmed = None
        for choice in sorted(self._texts):
            text = self._text(choice)[self._said[choice] :]
            logprobs = self._texts[choice].logprobs[self._said_logprobs[choice] :]
            if text or logprobs:
                yield self._say(choice, text, logprobs or None)

    def _say(self, choice: int, text: str, logprobs: list[TokenLogprob] | None) -> Token:
        start = self._said[choice]
        self._said[choice] += len(text)
        self._said_logprobs[choice] += len(logprobs or ())
        self._checksums[choice] = self._crc(choice, start, text, self._checksums[choice])
        lengths = ",".join(str(self._said[index]) for index in range(max(self._said) + 1))
        reasoning, answer, calls = self._texts[choice].split(text, start)
        deltas = call_deltas(calls, bisect_left(self._texts[choice].call_starts, start))
        return Token(choice, answer, logprobs, f"{lengths}-{self._checksum():08x}", reasoning, deltas)

    def _checksum(self) -> int:
        return sum((2 * choice + 1) * checksum for choice, checksum in self._checksums.items()) % 2**32

    def _crc(self, choice: int, start: int, stretch: str, so_far: int) -> int:
        reasoning, answer, calls = self._texts[choice].split(stretch, start)
        # Each in its own encoding, so that the same characters count differently in another part.
        parts = ((reasoning, "utf-32-le"), (answer, "utf-8"), (calls, "utf-16-le"))
        return zlib.crc32(b"".join(part.encode(encoding, "surrogatepass") for part, encoding in parts), so_far)
