"""Runs texts through an encoder's layers, a block of a few whole texts at a time, with no padding.

Each thread takes a block through all the layers by itself. So its rows stay in that core's cache, and no thread ever
waits for another, even if that one has lost its core to the API for a while.
"""

import heapq
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import reduce
from itertools import chain
from typing import NamedTuple

import numpy as np

from promptmill.models.encoders.families.base import Embedding
from promptmill.models.encoders.pooling import Pooling
from promptmill.models.encoders.tokens import Tokens
from promptmill.models.ops.interface import Compiled, Layer, Ops, Placement, Tensor

BLOCK_TOKENS = 256  # a longer text is a block by itself
_LAST_BLOCK_TOKENS = 64  # with fewer, a product would wait for its weights
_SPEED_TOGETHER = 0.8  # of threads on one block, against that on a block each


class Block(NamedTuple):
    tokens: int
    texts: slice


class BlockRunner:
    def __init__(
        self, ops: Ops, embed: Embedding, layers: list[Layer], pooling: Pooling, width: int, max_tokens: int
    ) -> None:
        def forward(x: Tensor) -> Tensor:
            return reduce(lambda rows, layer: layer(rows), layers, x)

        self._ops, self._embed, self._pooling, self._width = ops, embed, pooling, width
        self._on_all_threads = ops.compile(forward, width, max(max_tokens, BLOCK_TOKENS))
        self._on_one_thread = ops.compile_for_each_thread(forward, width, max(max_tokens, BLOCK_TOKENS))
        self._helpers = ThreadPoolExecutor(ops.threads, "encoder")

    def pooled(self, sequences: Sequence[Tokens]) -> Tensor:
        out = np.empty((len(sequences), self._width * len(self._pooling.modes)), np.float32)
        lengths = list(map(len, sequences))
        self._ops.angles.fill_up_to(max(lengths, default=0))  # the threads must not do so at once

        def run(compiled: Compiled, texts: slice) -> None:
            self._run_block(compiled, sequences[texts], lengths[texts], out[texts])

        def work(compiled: Compiled) -> None:
            for block in waiting:
                run(compiled, block.texts)

        # The largest go first. All threads work together on those that would not share out evenly.
        blocks = sorted(_blocks(lengths, self._ops.threads), key=lambda block: block.tokens)
        for _ in range(_best_together(blocks, self._ops.threads) if self._on_one_thread else len(blocks)):
            run(self._on_all_threads, blocks.pop().texts)
        if blocks:
            waiting = reversed(blocks)
            helping = [self._helpers.submit(work, compiled) for compiled in self._on_one_thread[1:]]
            try:
                work(self._on_one_thread[0])
            finally:
                wait(helping)
            for helper in helping:
                helper.result()
        return out

    def _run_block(self, compiled: Compiled, sequences: Sequence[Tokens], lengths: list[int], out: Tensor) -> None:
        placement = Placement.of_texts(lengths)
        token_ids = np.fromiter(chain.from_iterable(tokens.ids for tokens in sequences), np.int32)
        token_types, edges = np.zeros_like(token_ids), placement.runs[:, :2].tolist()
        for tokens, (first, end) in zip(sequences, edges, strict=True):
            if tokens.frame.marks_second:
                token_types[first + tokens.second_from : end] = 1
        rows = compiled(self._embed(token_ids, placement.positions, token_types), placement)
        for tokens, (first, end), pooled in zip(sequences, edges, out, strict=True):
            self._pooling.pool(rows[first:end], tokens.prompt_end, pooled)


def _blocks(lengths: list[int], threads: int) -> list[Block]:
    """They get smaller towards the end, so that the threads end together."""
    blocks, first, tokens, tokens_left = [], 0, 0, sum(lengths)
    for index, length in enumerate(lengths):
        if tokens and tokens + length > min(BLOCK_TOKENS, max(_LAST_BLOCK_TOKENS, tokens_left // (2 * threads))):
            blocks.append(Block(tokens, slice(first, index)))
            first, tokens, tokens_left = index, 0, tokens_left - tokens
        tokens += length
    return [*blocks, Block(tokens, slice(first, len(lengths)))] if tokens else blocks


def _best_together(blocks: list[Block], threads: int) -> int:
    """With how many of the last blocks on all threads everything ends soonest."""
    lengths = [block.tokens for block in reversed(blocks)]

    def duration(together: int) -> float:
        ends = [0] * threads
        for tokens in lengths[together:]:
            heapq.heapreplace(ends, ends[0] + tokens)
        return sum(lengths[:together]) / (threads * _SPEED_TOGETHER) + max(ends)

    return min(range(min(len(blocks), threads - 1) + 1), key=duration)
