"""Text to token ids, and each token id to its bytes."""

import json
import re
from functools import cache, cached_property

from tokenizers import Tokenizer

from promptmill.models.errors import ModelError
from promptmill.models.long_text import SLICE_CHARS, encode_in_slices
from promptmill.models.plain_text import MARK, MarkedTextEncoder, any_of, marked

REASONING_START, REASONING_END = "<think>", "</think>"
_OTHER_REASONING_TAGS = [("<|channel>", "<channel|>"), ("[THINK]", "[/THINK]")]  # Gemma 4's and Mistral's
_BYTE_PIECE = re.compile(r"<0x([0-9A-Fa-f]{2})>")


class Vocabulary:
    def __init__(self, tokenizer: Tokenizer) -> None:
        tokenizer.no_truncation()  # a tokenizer file may ask for these
        tokenizer.no_padding()
        self.tokenizer = tokenizer
        self.size = tokenizer.get_vocab_size()
        if tokenizer.id_to_token(self.size - 1) is None or tokenizer.id_to_token(self.size) is not None:
            self.size = max(tokenizer.get_vocab().values(), default=-1) + 1  # the ids have gaps
        self.added = tokenizer.get_added_tokens_decoder()
        self.special = frozenset(token.content for token in self.added.values() if token.special)
        decoder = json.dumps(json.loads(tokenizer.decoder.__getstate__())) if tokenizer.decoder else ""
        self._is_byte_level, self._has_byte_pieces = '"ByteLevel"' in decoder, '"ByteFallback"' in decoder
        own_tags = (tags for tags in _OTHER_REASONING_TAGS if self.special.issuperset(tags))
        self.reasoning_tags = next(own_tags, (REASONING_START, REASONING_END))
        self.text_bytes = cache(self._text_bytes)

    @classmethod
    def from_json(cls, text: str, origin: str) -> "Vocabulary":
        try:
            tokenizer = Tokenizer.from_str(text)
        except Exception as error:  # the library raises nothing narrower
            raise ModelError(f"{origin} is not a tokenizer file: {error}") from None
        return cls(tokenizer)

    def with_special_tokens(self, *tokens: str) -> "Vocabulary":
        tokenizer = Tokenizer.from_str(self.tokenizer.to_str())
        tokenizer.add_special_tokens(list(tokens))
        return Vocabulary(tokenizer)

    def without_added_tokens_from(self, first_id: int) -> "Vocabulary":
        if self.size <= first_id:
            return self
        description = json.loads(self.tokenizer.to_str())
        description["added_tokens"] = [token for token in description["added_tokens"] if token["id"] < first_id]
        return Vocabulary(Tokenizer.from_str(json.dumps(description)))

    def encode(self, text: str, add_special_tokens: bool = False) -> list[int]:
        """A control token's spelling makes that token, unless it is `marked`."""
        if MARK not in text and len(text) <= SLICE_CHARS:
            return self._encode_whole(text, add_special_tokens)
        encode = self._marked_encoder.encode if MARK in text else self._encode_whole
        numbers: dict[int, int] = {}  # one object for each id, or millions of them would take five times the memory
        token_ids = [numbers.setdefault(token_id, token_id) for token_id in encode_in_slices(encode, text)]
        return self._with_special_tokens_around(token_ids) if add_special_tokens else token_ids

    def encode_plain(self, text: str) -> list[int]:
        """Makes no control token."""
        return self.encode(marked(self._special_pattern, text))

    def decode(self, token_ids: list[int]) -> str:
        text: str = self.tokenizer.decode(token_ids, skip_special_tokens=False)
        return text

    def with_usual_tags(self, text: str) -> str:
        """Spells the model's own tags for reasoning as <think> and </think>."""
        start, end = self.reasoning_tags
        return text.replace(start, REASONING_START).replace(end, REASONING_END)

    def id_of(self, token: str) -> int | None:
        token_id: int | None = self.tokenizer.token_to_id(token)
        return token_id

    def token_bytes(self, token_id: int) -> bytes:
        """The token's bytes in the middle of a text. They may be part of a character."""
        piece: str | None = self.tokenizer.id_to_token(token_id)
        if piece is None:
            return b""
        if piece in self.special:
            return piece.encode()
        if self._is_byte_level:
            alphabet = _byte_alphabet()
            return b"".join(map(alphabet.__getitem__, piece)) if alphabet.keys() >= set(piece) else piece.encode()
        if self._has_byte_pieces and (match := _BYTE_PIECE.fullmatch(piece)):
            return bytes.fromhex(match[1])
        return self.decode([self._anchor, token_id]).removeprefix(self.decode([self._anchor])).encode()

    def opening_bytes(self, token_id: int) -> bytes:
        """`text_bytes` at the start of a text, where SentencePiece models drop the space before a word."""
        data = self.text_bytes(token_id)
        return data[1:] if data.startswith(b" ") and not self.decode([token_id]).startswith(" ") else data

    def _text_bytes(self, token_id: int) -> bytes:
        """What the token adds to an answer: control tokens add nothing."""
        added = self.added.get(token_id)
        if added is not None and added.content in self.reasoning_tags:
            return self.with_usual_tags(added.content).encode()
        return b"" if added is not None and added.special else self.token_bytes(token_id)

    def _encode_whole(self, text: str, add_special_tokens: bool = False) -> list[int]:
        # Unlike `encode`, the batch form releases the GIL, so a long prompt does not hold up the engine.
        token_ids: list[int] = self.tokenizer.encode_batch_fast([text], add_special_tokens=add_special_tokens)[0].ids
        return token_ids

    def _with_special_tokens_around(self, token_ids: list[int]) -> list[int]:
        """Adds what the tokenizer puts before and after any text."""
        sample = self.tokenizer.encode(self.decode([self._anchor]))
        own = [index for index, sequence in enumerate(sample.sequence_ids) if sequence is not None]
        token_ids[:0] = sample.ids[: own[0]]
        token_ids += sample.ids[own[-1] + 1 :]
        return token_ids

    @cached_property
    def _marked_encoder(self) -> MarkedTextEncoder:
        return MarkedTextEncoder(self.tokenizer)

    @cached_property
    def _special_pattern(self) -> re.Pattern[str]:
        return any_of(self.special)

    @cached_property
    def _anchor(self) -> int:
        """A whole word to decode other tokens after."""
        words = (i for i in range(self.size) if i not in self.added and self.decode([i]).isalnum())
        return next(words, 0)


@cache
def _byte_alphabet() -> dict[str, bytes]:
    """Byte-level BPE spells printable bytes as themselves, and the others as U+0100 onwards."""
    printable = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    others = [byte for byte in range(256) if byte not in printable]
    spelling = {chr(byte): byte for byte in printable} | {chr(0x100 + i): byte for i, byte in enumerate(others)}
    return {character: bytes([byte]) for character, byte in spelling.items()}
