"""ModernBERT: pre-norm blocks with rotary positions and a gated feed-forward. Most layers see only nearby tokens."""

from functools import cached_property

import numpy as np

from promptmill.models.architectures.base import configured_activation, lookup
from promptmill.models.architectures.rotary import scaled_frequencies
from promptmill.models.architectures.windows import FULL, SLIDING, layer_types
from promptmill.models.checkpoint import Checkpoint
from promptmill.models.config import MOST_LAYERS, MOST_WIDTH
from promptmill.models.encoders.families.base import Embedding, inner_activation, precise_dense
from promptmill.models.ops.interface import MOST_TEXT_TOKENS, Layer, Linear, Ops, Tensor
from promptmill.models.readers.weight_files import read_weights
from promptmill.models.source import ModelSource

_OLDER_THETAS = {FULL: ("global_rope_theta", 160_000.0), SLIDING: ("local_rope_theta", 10_000.0)}


class ModernBert:
    def __init__(self, source: ModelSource) -> None:
        self.source = source
        self.config = config = source.config().over({"classifier_activation": "gelu"})
        self.vocab_size = config.size("vocab_size")
        self.context_tokens = config.size("max_position_embeddings", 8192, most=MOST_TEXT_TOKENS)
        self.width = config.size("hidden_size", most=MOST_WIDTH)
        self.inner_width = config.size("intermediate_size")
        self.head_width = self.width // config.divisor("num_attention_heads", of=self.width)
        count, every = config.size("num_hidden_layers", most=MOST_LAYERS), config.size("global_attn_every_n_layers", 3)
        self.layer_types = layer_types(config, [index % every != 0 for index in range(count)])[:count]
        config.one_of("rope_scaling", None)
        config.one_of("quantization_config", None)

    @cached_property
    def weights(self) -> Checkpoint:
        weights = read_weights(self.source).renamed(lambda name: name.removeprefix("model."))
        weights.ignore("head.*", "decoder.*")  # the head for training
        return weights

    @property
    def multiply_adds_per_token(self) -> int:
        return len(self.layer_types) * self.width * (4 * self.width + 3 * self.inner_width)

    def embed(self, ops: Ops) -> Embedding:
        words = lookup(ops, self.weights.take("embeddings.tok_embeddings.weight", self.vocab_size, self.width))
        return lambda token_ids, _positions, _types: words(token_ids)

    def layers(self, ops: Ops) -> list[Layer]:
        blocks = (self._layer(ops, index) for index in range(len(self.layer_types)))
        return [self._norm(ops, "embeddings.norm"), *blocks, self._norm(ops, "final_norm")]

    def classifier(self, ops: Ops, labels: int) -> tuple[str, Layer]:
        activation = configured_activation(self.config, "classifier_activation")
        has_bias = self.config.flag("classifier_bias", False)
        mix = precise_dense(ops, self.weights, "head.dense", self.width, self.width, activation, has_bias)
        norm, score = self._norm(ops, "head.norm"), precise_dense(ops, self.weights, "classifier", labels, self.width)
        return self.config.one_of("classifier_pooling", "cls", "mean"), lambda x: score(norm(mix(x)))

    def _layer(self, ops: Ops, index: int) -> Layer:
        at, config, width, kind = f"layers.{index}.", self.config, self.width, self.layer_types[index]
        rope, theta = config.section("rope_parameters").section(kind), config.positive(*_OLDER_THETAS[kind])
        rotate = ops.rotary(scaled_frequencies(config, rope, theta, self.head_width))
        reach = config.size("local_attention", 128) // 2 if kind == SLIDING else MOST_TEXT_TOKENS
        attend = ops.text_attention(self.head_width, reach, reach)
        attention_norm = self._norm(ops, at + "attn_norm") if index else None
        project = self._linear(ops, at + "attn.Wqkv", 3 * width, width, "attention_bias")
        merge = self._linear(ops, at + "attn.Wo", width, width, "attention_bias")
        mlp_norm, inner = self._norm(ops, at + "mlp_norm"), self.inner_width
        both, bias = (
            self.weights.take(at + "mlp.Wi.weight", 2 * inner, width),
            self._bias(at + "mlp.Wi", 2 * inner, "mlp_bias"),
        )
        activation = inner_activation(config, "hidden_activation")
        expand = ops.gated_linear(both.rows(0, inner), both.rows(inner, inner), activation, bias)
        shrink = self._linear(ops, at + "mlp.Wo", width, inner, "mlp_bias")

        def forward(x: Tensor) -> Tensor:
            projected = project(attention_norm(x) if attention_norm else x)
            queries, keys = np.split(rotate(projected[:, : 2 * width]), 2, axis=1)
            x = merge(attend(queries, keys, projected[:, 2 * width :]), residual=x)
            return shrink(expand(mlp_norm(x)), residual=x)

        return forward

    def _linear(self, ops: Ops, name: str, outputs: int, inputs: int, bias_flag: str) -> Linear:
        return ops.linear(
            self.weights.take(name + ".weight", outputs, inputs), bias=self._bias(name, outputs, bias_flag)
        )

    def _norm(self, ops: Ops, name: str) -> Layer:
        gain, bias = self.weights.vector(name + ".weight", self.width), self._bias(name, self.width, "norm_bias")
        return ops.norm(gain, self.config.number("norm_eps", 1e-5), bias, centered=True)

    def _bias(self, name: str, length: int, flag: str) -> Tensor | None:
        return self.weights.vector(name + ".bias", length) if self.config.flag(flag, False) else None
