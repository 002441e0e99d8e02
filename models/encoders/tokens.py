"""Turns texts into the sequences that an encoder reads, and makes long ones fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import NamedTuple

from tokenizers import Tokenizer

from promptmill.models.encoders.words import KnownWords, reads_words_alone
from promptmill.models.errors import ModelError
from promptmill.models.long_text import SLICE_CHARS, encode_in_slices

Text = str | tuple[str, str]


class Frame(NamedTuple):
    """The special tokens around a text, or a pair of them."""

    before: list[int]
    between: list[int]
    after: list[int]
    marks_second: bool  # the second text, and what comes after it, have the token type 1


@dataclass(frozen=True, slots=True)
class Tokens:
    frame: Frame
    prompt: list[int]
    first: list[int]
    second: list[int]  # empty unless it is a pair
    prompt_end: int = 0  # as sentence-transformers counts, for a pooling that leaves the prompt out

    def __len__(self) -> int:
        return self.second_from + len(self.second) + len(self.frame.after)

    @property
    def ids(self) -> list[int]:
        return [*self.frame.before, *self.prompt, *self.first, *self.frame.between, *self.second, *self.frame.after]

    @property
    def second_from(self) -> int:
        return len(self.frame.before) + len(self.prompt) + len(self.first) + len(self.frame.between)

    @property
    def text_tokens(self) -> int:
        return len(self.first) + len(self.second)

    def truncated(self, max_tokens: int) -> "Tokens":
        """The shorter text of a pair keeps up to half of the room, as in transformers."""
        if len(self) <= max_tokens:
            return self
        first, room = self.prompt + self.first, self._room(max_tokens) + len(self.prompt)
        first_tokens = (
            min(len(first), room // 2) if len(first) <= len(self.second) else room - min(len(self.second), room // 2)
        )
        first_tokens = max(first_tokens, len(self.prompt))
        return replace(self, first=first[len(self.prompt) : first_tokens], second=self.second[: room - first_tokens])

    def windows(self, max_tokens: int) -> list["Tokens"]:
        """Each has the whole of a pair's shorter text, unless that takes over half of the room. Then both are split."""
        if len(self) <= max_tokens:
            return [self]
        room = self._room(max_tokens)
        shorter, longer = sorted((len(self.first), len(self.second)))
        count = -(-longer // (room - min(shorter, room // 2)))
        if shorter > room // 2:
            count = max(count, -(-shorter // (room // 2)))

        def pieces(token_ids: list[int]) -> list[list[int]]:
            if len(token_ids) <= room // 2:
                return [token_ids] * count
            return [token_ids[a:b] for a, b in pairwise(len(token_ids) * i // count for i in range(count + 1))]

        both = zip(pieces(self.first), pieces(self.second), strict=True)
        return [replace(self, first=first, second=second) for first, second in both]

    def _room(self, max_tokens: int) -> int:
        if (room := max_tokens - len(self) + self.text_tokens) < 2:
            raise ValueError(f"The prompt leaves no room for a text in the model's {max_tokens} tokens.")
        return room


class Reader:
    """As in sentence-transformers, a text that spells a special token, such as [SEP], makes that token."""

    def __init__(self, tokenizer: Tokenizer, origin: str) -> None:
        self.tokenizer = tokenizer
        self._single, self._pair = _frame(tokenizer, origin, is_pair=False), _frame(tokenizer, origin, is_pair=True)
        self._encode_together = KnownWords(self._read).encode if reads_words_alone(tokenizer) else self._read

    def tokenize(self, texts: Sequence[Text], prompt: str) -> list[Tokens]:
        """The prompt is read together with its text, since its last space may belong to the text's first token."""
        parts = [(prompt + text,) if isinstance(text, str) else (prompt + text[0], text[1]) for text in texts]
        encoded = iter(self._encode([part for own in parts for part in own]))
        [alone] = self._encode([prompt])
        sequences = []
        for own in parts:
            first = next(encoded)
            frame, second = (self._pair, next(encoded)) if len(own) == 2 else (self._single, [])
            kept = next((i for i, (a, b) in enumerate(zip(alone, first, strict=False)) if a != b), len(alone))
            prompt_end = len(frame.before) + len(alone) if alone else 0
            sequences.append(Tokens(frame, first[:kept], first[kept:], second, prompt_end))
        return sequences

    def _encode(self, texts: list[str]) -> list[list[int]]:
        """In runs, since the tokenizer takes about 150 bytes for each character that it holds."""
        results: list[list[int]] = []
        run: list[str] = []
        run_chars = 0
        for text in texts:
            if run and run_chars + len(text) > SLICE_CHARS:
                results += self._encode_together(run)
                run, run_chars = [], 0
            if len(text) > SLICE_CHARS:
                results.append(list(encode_in_slices(lambda part: self._encode_together([part])[0], text)))
            else:
                run.append(text)
                run_chars += len(text)
        return results + self._encode_together(run)

    def _read(self, texts: list[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)]


def _frame(tokenizer: Tokenizer, origin: str, is_pair: bool) -> Frame:
    sample = tokenizer.encode("a", "a" if is_pair else None)
    around: list[list[int]] = [[]]
    for text, tokens in groupby(zip(sample.sequence_ids, sample.ids, strict=True), lambda token: token[0]):
        if text is None:
            around[-1] = [token_id for _, token_id in tokens]
        else:
            around.append([])
    if len(around) != 2 + is_pair:
        raise ModelError(f"The tokenizer of {origin} makes no token of the letter a.")
    return Frame(around[0], around[1] if is_pair else [], around[-1], 1 in sample.type_ids)
