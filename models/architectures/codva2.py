"""CodVa-2: differential attention in alternating local and global layers, a two-branch feed-forward, an input gate."""

from datetime import datetime
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from promptmill.core.portable_math import exp, sigmoid
from promptmill.models.architectures.base import Embedding, Transformer, lookup
from promptmill.models.architectures.codva2_sizes import configured_sizes, sizes_of_tensors
from promptmill.models.architectures.rotary import plain_frequencies
from promptmill.models.chat_template import Messages, chatml
from promptmill.models.checkpoint import Checkpoint
from promptmill.models.config import MOST_TOKENS
from promptmill.models.errors import ModelError
from promptmill.models.ops.interface import Activation, Layer, Linear, Ops, Tensor
from promptmill.models.readers.tokenizer_files import TOKENIZER_FILE, read_vocabulary
from promptmill.models.readers.weight_files import STEP_RULE, newest_step_file, read_weights
from promptmill.models.source import ModelSource, resolve_repository
from promptmill.models.text_format import SamplingDefaults, TextFormat, known_ids
from promptmill.models.vocabulary import Vocabulary
from promptmill.models.weight import Weight

_EPSILON = 1e-6
_TOKENIZER_DATASET, _TOKENIZER_NAME = "Bc-AI/MiniCoder-Instruction-dataset", "codva2_sft_tokenizer.json"
_SYSTEM_TEXT = (
    "You are CodVa-2, a coding-specialized AI assistant. You write clean, correct, well-commented code. "
    "When solving problems, think step by step."
)
_DEFAULTS = SamplingDefaults(max_tokens=256, temperature=0.3, top_k=50, top_p=0.95)


class CodVa2(Transformer):
    def __init__(self, source: ModelSource) -> None:
        super().__init__(source)
        config = source.config(optional=True)  # the authors publish none
        self.sizes = configured_sizes(config, self.weights) if config.fields else sizes_of_tensors(self.weights)
        self.vocab_size, self.context_tokens = self.sizes.vocab, self.sizes.positions
        self.width, self.layer_count = self.sizes.width, self.sizes.layers
        self.frequencies = plain_frequencies(config.positive("rope_theta", 500000), self.sizes.head_width)
        self.local_window = config.size("window_size", 512, least=0, most=MOST_TOKENS) + 1  # and the token itself
        self.listed_ends = config.token_ids("eos_token_id")

    @cached_property
    def weights(self) -> Checkpoint:
        file = self.source.named_file or newest_step_file(self.source)
        if file is None:
            raise ModelError(f"{self.source.name} has no checkpoint. CodVa-2 needs {STEP_RULE}.")
        weights = read_weights(self.source, file)
        weights.ignore("rope_cos", "rope_sin")  # they can be all zeros
        return weights

    def embedding(self, ops: Ops) -> Embedding:
        rows = lookup(ops, self._matrix("embed", self.vocab_size, self.width))
        return lambda token_ids, _: rows(token_ids)

    def layer(self, ops: Ops, index: int) -> Layer:
        at = f"blocks.{index}."
        input_gate = self._input_gate(ops) if index == 0 else None  # an embedding may not use activations
        attention_norm, mlp_norm = self._norm(ops, at + "norm1", self.width), self._norm(ops, at + "norm2", self.width)
        attention = self._attention(ops, at + "attn.", window=0 if index % 2 else self.local_window)
        mlp = self._mlp(ops, at + "ffn.")

        def forward(x: Tensor) -> Tensor:
            x = input_gate(x) if input_gate else x
            x = attention(attention_norm(x), residual=x)
            return ops.add(x, mlp(mlp_norm(x)))

        return forward

    def head(self, ops: Ops) -> Layer:
        norm = self._norm(ops, "final_norm", self.width)
        score = ops.linear(self._matrix("embed", self.vocab_size, self.width))
        return lambda x: score(norm(x))

    def own_vocabulary(self) -> Vocabulary:
        if {TOKENIZER_FILE, _TOKENIZER_NAME} & set(self.source.files):
            return read_vocabulary(self.source, TOKENIZER_FILE, _TOKENIZER_NAME)
        return read_vocabulary(resolve_repository(_TOKENIZER_DATASET, repo_type="dataset"), _TOKENIZER_NAME)

    def text_format(self, tokenizer: ModelSource | None) -> TextFormat:
        vocabulary = self.vocabulary(tokenizer)

        def encode_chat(messages: Messages, _today: datetime, _variables: dict[str, Any]) -> list[int]:
            turns = [{**m, "content": m["content"].strip()} if m["role"] == "user" else m for m in messages]
            system = [] if turns[0]["role"] == "system" else [{"role": "system", "content": _SYSTEM_TEXT}]
            return vocabulary.encode(chatml(system + turns), add_special_tokens=True)

        text_end = vocabulary.id_of("<|endoftext|>")
        ends = (*self.listed_ends, vocabulary.id_of("<|im_end|>"), 50256 if text_end is None else text_end)
        return TextFormat(vocabulary, encode_chat, known_ids(vocabulary, *ends), defaults=_DEFAULTS)

    def _input_gate(self, ops: Ops) -> Layer:
        def affine(name: str, outputs: int, inputs: int, activation: Activation) -> Linear:
            bias = self.weights.vector(name + ".bias", outputs)
            return ops.linear(self._matrix(name, outputs, inputs), bias=bias, activation=activation)

        hidden = affine("importance.net.0", self.sizes.gate_width, self.width, "silu")
        importance = affine("importance.net.2", 1, self.sizes.gate_width, "sigmoid")
        half = np.array([0.5], np.float32)
        return lambda x: ops.multiply(x, ops.add(importance(hidden(x)), half))

    def _attention(self, ops: Ops, at: str, window: int) -> Linear:
        """The two branches run as one grouped attention: all heads of the first, then all heads of the second."""
        head_width, width = self.sizes.head_width, self.width
        branch_width, group_width = self.sizes.pairs * head_width, self.sizes.groups * head_width
        shared_values = self._matrix(at + "wv", group_width, width)
        project = ops.linear(
            _by_branch(self._matrix(at + "wq", 2 * branch_width, width), head_width),
            _by_branch(self._matrix(at + "wk", 2 * group_width, width), head_width),
            shared_values,
            shared_values,
        )
        query_norm, key_norm, out_norm = (self._norm(ops, f"{at}{x}_norm", head_width) for x in ("q", "k", "out"))
        rotate = ops.rotary(self.frequencies)
        attend = ops.attention(2 * self.sizes.groups, head_width, window)
        lambda1, lambda2 = (exp(self.weights.take(f"{at}lambda{n}").floats().item()) for n in (1, 2))
        minus_lambda = np.array([-(lambda1 - lambda2 + 0.5)], np.float32)
        merge = ops.linear(self._matrix(at + "wo", width, branch_width))

        def forward(x: Tensor, residual: Tensor | None = None) -> Tensor:
            queries, keys, values = np.split(project(x), [2 * branch_width, -2 * group_width], axis=1)
            first, second = np.split(attend(rotate(query_norm(queries)), rotate(key_norm(keys)), values), 2, axis=1)
            return merge(out_norm(ops.add(first, ops.multiply(second, minus_lambda))), residual)

        return forward

    def _mlp(self, ops: Ops, at: str) -> Layer:
        width, wide_width = self.width, self.sizes.wide_width
        gate, up = self._matrix(at + "pat_gate", wide_width, width), self._matrix(at + "pat_up", wide_width, width)
        expand = ops.gated_linear(gate, up, "silu")
        shrink = ops.linear(self._matrix(at + "pat_down", width, wide_width))
        deep_widths = pairwise([width, *[self.sizes.deep_width] * self.sizes.deep_layers, width])
        *hidden, last = (self._matrix(f"{at}reason.{2 * n}", o, i) for n, (i, o) in enumerate(deep_widths))
        deep_layers = [*(ops.linear(matrix, activation="silu") for matrix in hidden), ops.linear(last)]
        merge = self.weights.vector(at + "merge", width).tolist()
        wide_share = np.array([sigmoid(x) for x in merge], np.float32)
        deep_share = 1 - wide_share

        def forward(x: Tensor) -> Tensor:
            wide = ops.multiply(shrink(expand(x)), wide_share)
            for deep_layer in deep_layers:
                x = deep_layer(x)
            return ops.add(wide, ops.multiply(x, deep_share))

        return forward

    def _norm(self, ops: Ops, name: str, width: int) -> Layer:
        return ops.norm(self.weights.vector(name + ".w", width), _EPSILON)

    def _matrix(self, name: str, outputs: int, inputs: int) -> Weight:
        return self.weights.take(name + ".weight", outputs, inputs)


def _by_branch(matrix: Weight, head_width: int) -> Weight:
    """The checkpoint interleaves the heads of the two branches."""
    shape = matrix.shape
    return matrix.derived(
        "by_branch", shape, lambda rows: rows.reshape(-1, 2, head_width, shape[1]).swapaxes(0, 1).reshape(shape)
    )
