"""RecursiveCompressor, revision B: attention within small chunks, whose summaries go through the same layer again."""

from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from promptmill.models.architectures.base import Advance, Feed, Stateful, lookup
from promptmill.models.architectures.recursive_compressor.layer import CompressorLayer, LayerState, Sizes, rms_norm
from promptmill.models.architectures.recursive_compressor.plan import Span, plan_levels
from promptmill.models.chat_template import Messages, refuse_system_turns
from promptmill.models.checkpoint import Checkpoint
from promptmill.models.config import MOST_LAYERS, MOST_WIDTH
from promptmill.models.errors import ModelError
from promptmill.models.ops.interface import Ops, Tensor
from promptmill.models.readers.tokenizer_files import TOKENIZER_FILE, read_vocabulary
from promptmill.models.readers.weight_files import read_weights
from promptmill.models.source import ModelSource, resolve_repository
from promptmill.models.text_format import SamplingDefaults, TextFormat
from promptmill.models.vocabulary import Vocabulary

_USUAL_TOKENIZER = "elyza/ELYZA-japanese-Llama-2-7b-fast"
_REVISION_MARKS = {
    "compressor_query": "A",
    "layers.0.attention.chunk_pos_emb": "C",
    "layers.0.attention.compressor_query_pos": "B",
}


class State(NamedTuple):
    tokens: int
    layers: list[LayerState]


class RecursiveCompressor(Stateful):
    context_tokens = 2**24  # the model has no limit, but a request needs one

    def __init__(self, source: ModelSource) -> None:
        super().__init__(source)
        config = self.config
        self.vocab_size = config.size("vocab_size", 32000)
        self.layer_count = config.size("num_layers", 8, most=MOST_LAYERS)
        width = config.size("d_model", 1024, most=MOST_WIDTH)
        self.sizes = Sizes(
            width,
            head_width=width // config.divisor("num_heads", of=width, default=8),
            inner_width=config.size("d_ff", 2048),
            chunk_size=config.size("chunk_size", 8, least=2, most=MOST_WIDTH),
            slot_count=config.size("compress_size", 4),
        )

    @cached_property
    def weights(self) -> Checkpoint:
        weights = read_weights(self.source, "full_model.pt")
        revision = next((name for mark, name in _REVISION_MARKS.items() if mark in weights), None)
        if revision != "B":
            what = f"revision {revision}" if revision else "an unknown revision"
            raise ModelError(
                f"{weights.origin} is {what} of RecursiveCompressor. "
                "Only revision B, which has the tensor layers.0.attention.compressor_query_pos, is supported."
            )
        for mask in [name for name in weights if name.endswith(".attention.mask_tril")]:
            weights.take(mask, self.sizes.chunk_size, self.sizes.chunk_size)  # no other shape shows a wrong chunk size
        return weights

    def build(self, ops: Ops) -> Advance:
        weights, sizes = self.weights, self.sizes
        embed = lookup(ops, weights.take("embedding.weight", self.vocab_size, sizes.width))
        layers = [CompressorLayer(ops, weights, index, sizes) for index in range(self.layer_count)]
        norm = rms_norm(ops, weights, "norm", sizes.width)
        score = ops.linear(weights.take("head.weight", self.vocab_size, sizes.width))
        weights.require_all_taken()
        blank = State(0, [{}] * self.layer_count)

        def advance(feeds: list[Feed]) -> tuple[list[State], Tensor]:
            spans, states = [], []
            for row, feed in enumerate(feeds):
                old = feed.state or blank
                spans.append(Span(row, old.tokens, len(feed.token_ids)))
                states.append(State(old.tokens + len(feed.token_ids), [dict(kept) for kept in old.layers]))
            levels = plan_levels(spans, sizes.chunk_size, sizes.slot_count)
            vectors = [embed(np.concatenate([feed.token_ids for feed in feeds], dtype=np.int32))]
            for index, layer in enumerate(layers):
                vectors = layer(vectors, levels, [state.layers[index] for state in states])
            ends = np.cumsum([span.new for span in spans]).tolist()
            wanted = [i for feed, end in zip(feeds, ends, strict=True) for i in range(end - feed.logit_count, end)]
            return states, score(norm(vectors[0][wanted])) if wanted else np.empty((0, self.vocab_size), np.float32)

        return advance

    def state_bytes(self, tokens: int) -> int:
        width, _, _, chunk_size, slot_count = self.sizes
        streams = sum(slot_count**level for level in range(tokens.bit_length()) if chunk_size**level <= tokens)
        vectors_per_stream = 2 * (2 * (chunk_size - 1) + slot_count)
        return self.layer_count * streams * vectors_per_stream * width * np.dtype(np.float32).itemsize

    def own_vocabulary(self) -> Vocabulary:
        has_own = {TOKENIZER_FILE, "tokenizer_config.json"} & set(self.source.files)
        return read_vocabulary(self.source if has_own else resolve_repository(_USUAL_TOKENIZER))

    def text_format(self, tokenizer: ModelSource | None) -> TextFormat:
        vocabulary = self.vocabulary(tokenizer)
        start = self.config.size("bos_token_id", 1, least=0)
        ends = self.config.token_ids("eos_token_id") or [2]
        if not 0 <= min(start, *ends) <= max(start, *ends) < vocabulary.size:
            raise ModelError(f"{self.config.origin} has a `bos_token_id` or `eos_token_id` that the tokenizer lacks.")

        def encode_chat(messages: Messages, _today: datetime, _variables: dict[str, Any]) -> list[int]:
            refuse_system_turns(messages)
            token_ids: list[int] = []
            for message in messages:
                if message["role"] == "user":
                    token_ids += [start, *vocabulary.encode(f"[INST]{message['content'].strip()}[/INST]")]
                else:
                    token_ids += [*vocabulary.encode(message["content"]), ends[0]]
            return token_ids

        return TextFormat(vocabulary, encode_chat, frozenset(ends), start, SamplingDefaults(max_tokens=1024))
