"""Llama: pre-norm blocks of grouped-query attention with rotary positions, and a gated feed-forward.

Its relatives override the small methods at the end.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from promptmill.models.architectures.base import Embedding, Transformer, configured_activation, lookup
from promptmill.models.architectures.rotary import configured_frequencies
from promptmill.models.config import MOST_LAYERS, MOST_WIDTH
from promptmill.models.ops.angles import Rotation
from promptmill.models.ops.interface import Attention, Layer, Linear, Ops, Tensor
from promptmill.models.source import ModelSource
from promptmill.models.weight import Weight

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
_KEY_NORMS = (".k_norm.weight", ".k_layernorm.weight")
Positioning = Callable[[Tensor], Sequence[Tensor]]  # from queries and keys side by side to the two, ready to attend


class Llama(Transformer):
    attention_scale: float | None = None

    def __init__(self, source: ModelSource) -> None:
        super().__init__(source)
        config = self.config
        self.vocab_size = config.size("vocab_size")
        self.context_tokens = config.size("max_position_embeddings", 2048)
        self.width = config.size("hidden_size", most=MOST_WIDTH)
        self.layer_count = config.size("num_hidden_layers", most=MOST_LAYERS)
        self.inner_width = config.size("intermediate_size")
        heads = config.size("num_attention_heads")
        self.kv_heads = config.divisor("num_key_value_heads", of=heads, default=heads)
        self.head_width = config.size("head_dim", self.width // heads, most=MOST_WIDTH)
        self.query_width, self.kv_width = heads * self.head_width, self.kv_heads * self.head_width
        self.epsilon = config.number("rms_norm_eps", 1e-6)
        self.activation = configured_activation(config, "hidden_act")
        self.tied = config.flag("tie_word_embeddings", False)
        self.qkv_bias = self.output_bias = config.flag("attention_bias", False)
        self.mlp_bias = config.flag("mlp_bias", False)
        self.frequencies = [self.layer_frequencies(index) for index in range(self.layer_count)]
        self.windows = [0] * self.layer_count  # 0 sees every position
        config.one_of("rope_interleaved", False)
        config.one_of("is_causal", True)
        config.one_of("quantization_config", None)

    @cached_property
    def has_plain_keys(self) -> bool:
        return not (self.qkv_bias or any(name.endswith(_KEY_NORMS) for name in self.weights))

    def embedding(self, ops: Ops) -> Embedding:
        rows = lookup(ops, self.weight(EMBEDDING, self.vocab_size, self.width))
        return lambda token_ids, _: rows(token_ids)

    def layer(self, ops: Ops, index: int) -> Layer:
        at = f"model.layers.{index}."
        attention_norm, attention = self.norm(ops, at + "input_layernorm"), self.attention(ops, index)
        mlp_norm, mlp = self.norm(ops, at + "post_attention_layernorm"), self.mlp(ops, index)

        def forward(x: Tensor) -> Tensor:
            x = attention(attention_norm(x), residual=x)
            return mlp(mlp_norm(x), residual=x)

        return forward

    def head(self, ops: Ops) -> Layer:
        norm = self.norm(ops, "model.norm")
        score = ops.linear(_head_matrix(self))
        return lambda x: score(norm(x))

    def attention(self, ops: Ops, index: int) -> Linear:
        return gated_attention(self, ops, index, gate=None)

    def mlp(self, ops: Ops, index: int) -> Linear:
        at = f"model.layers.{index}.mlp."
        outputs = {at + "gate_proj": self.inner_width, at + "up_proj": self.inner_width}
        gate, up = self._matrices(outputs, self.width)
        expand = ops.gated_linear(gate, up, self.activation, self._bias(outputs) if self.mlp_bias else None)
        shrink = self._linear(ops, {at + "down_proj": self.width}, self.inner_width, self.mlp_bias)
        return lambda x, residual=None: shrink(expand(x), residual)

    def attend(self, ops: Ops, index: int) -> Attention:
        window = self.windows[index]
        return ops.attention(self.kv_heads, self.head_width, window, self.attention_scale, self.has_plain_keys)

    def positioning(self, ops: Ops, index: int) -> Positioning:
        rotate = ops.rotary(self.frequencies[index])
        return lambda both: np.split(rotate(both), [self.query_width], axis=1)

    def layer_frequencies(self, index: int) -> Tensor | Rotation:
        return configured_frequencies(self.config, self.head_width)

    def norm(self, ops: Ops, name: str, width: int | None = None) -> Layer:
        return ops.norm(self.weight(name + ".weight", width or self.width).floats(), self.epsilon)

    def weight(self, name: str, *shape: int) -> Weight:
        return self.weights.take(name, *shape)

    def _linear(self, ops: Ops, outputs: dict[str, int], inputs: int, has_bias: bool) -> Linear:
        return ops.linear(*self._matrices(outputs, inputs), bias=self._bias(outputs) if has_bias else None)

    def _matrices(self, outputs: dict[str, int], inputs: int) -> list[Weight]:
        return [self.weight(name + ".weight", width, inputs) for name, width in outputs.items()]

    def _bias(self, outputs: dict[str, int]) -> Tensor:
        return np.concatenate([self.weight(name + ".bias", width).floats() for name, width in outputs.items()])


class OffsetNorms(Llama):
    """A family whose checkpoints hold each norm's gain less one."""

    def norm(self, ops: Ops, name: str, width: int | None = None) -> Layer:
        return ops.norm(1 + self.weight(name + ".weight", width or self.width).floats(), self.epsilon)


def sandwich_layer(model: Llama, ops: Ops, index: int, norm_names: Sequence[str]) -> Layer:
    """With a norm before and after each of the two branches."""
    norms = (model.norm(ops, f"model.layers.{index}.{name}") for name in norm_names)
    before_attention, after_attention, before_mlp, after_mlp = norms
    attention, mlp = model.attention(ops, index), model.mlp(ops, index)

    def forward(x: Tensor) -> Tensor:
        x = ops.add(x, after_attention(attention(before_attention(x))))
        return ops.add(x, after_mlp(mlp(before_mlp(x))))

    return forward


def gated_attention(model: Llama, ops: Ops, index: int, gate: Layer | None) -> Linear:
    """A gate reads the layer's input, and multiplies the heads' results before they are merged."""
    at = f"model.layers.{index}.self_attn."
    outputs = {at + "q_proj": model.query_width, at + "k_proj": model.kv_width, at + "v_proj": model.kv_width}
    project = model._linear(ops, outputs, model.width, model.qkv_bias)
    position = model.positioning(ops, index)
    attend = model.attend(ops, index)
    merge = model._linear(ops, {at + "o_proj": model.width}, model.query_width, model.output_bias)

    def forward(x: Tensor, residual: Tensor | None = None) -> Tensor:
        queries_and_keys, values = np.split(project(x), [-model.kv_width], axis=1)
        queries, keys = position(queries_and_keys)
        attended = attend(queries, keys, values)
        return merge(ops.multiply(attended, gate(x)) if gate else attended, residual)

    return forward


def soft_capped_head(model: Llama, ops: Ops) -> Layer:
    """Gives cap * tanh(logits / cap), or the plain logits if the config has no cap."""
    if "final_logit_softcapping" not in model.config:
        return Llama.head(model, ops)
    cap = np.full(1, model.config.positive("final_logit_softcapping"), np.float32)
    norm, score, inverse = (
        model.norm(ops, "model.norm"),
        ops.linear(_head_matrix(model), activation="tanh"),
        np.reciprocal(cap),
    )
    return lambda x: ops.multiply(score(ops.multiply(norm(x), inverse)), cap)


def _head_matrix(model: Llama) -> Weight:
    model.weights.ignore("*.rotary_emb.inv_freq")  # a copy that old checkpoints keep
    return model.weight(EMBEDDING if model.tied and HEAD not in model.weights else HEAD, model.vocab_size, model.width)
