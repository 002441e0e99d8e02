"""GPT-2: learned positions, layer norms, biases everywhere, and matrices stored [in, out]."""

import math
from functools import cached_property

import numpy as np

from promptmill.models.architectures.base import Embedding, Transformer, configured_activation, lookup
from promptmill.models.checkpoint import Checkpoint
from promptmill.models.config import MOST_LAYERS
from promptmill.models.ops.interface import Activation, Layer, Linear, Ops, Tensor
from promptmill.models.readers.weight_files import read_weights
from promptmill.models.source import ModelSource
from promptmill.models.weight import Weight


class Gpt2(Transformer):
    config_defaults = {"activation_function": "gelu_new"}

    def __init__(self, source: ModelSource) -> None:
        super().__init__(source)
        config = self.config
        self.vocab_size = config.size("vocab_size", 50257)
        self.context_tokens = config.size("n_positions", 1024)
        self.width = config.size("n_embd", 768)
        self.layer_count = config.size("n_layer", 12, most=MOST_LAYERS)
        self.heads = config.divisor("n_head", of=self.width, default=12)
        self.head_width = self.width // self.heads
        self.inner_width = config.size("n_inner", 4 * self.width)
        self.epsilon = config.number("layer_norm_epsilon", 1e-5)
        self.activation = configured_activation(config, "activation_function")
        self.tied = config.flag("tie_word_embeddings", True)
        self.scale = 1 / math.sqrt(self.head_width) if config.flag("scale_attn_weights", True) else 1.0
        self.scales_by_depth = config.flag("scale_attn_by_inverse_layer_idx", False)
        config.one_of("add_cross_attention", False)
        config.one_of("is_causal", True)
        config.one_of("quantization_config", None)

    @cached_property
    def weights(self) -> Checkpoint:
        weights = read_weights(self.source).renamed(lambda name: name.removeprefix("transformer."))
        weights.ignore("h.*.attn.bias", "h.*.attn.masked_bias")  # the causal mask
        return weights

    def embedding(self, ops: Ops) -> Embedding:
        tokens = lookup(ops, self.weights.take("wte.weight", self.vocab_size, self.width))
        places = lookup(ops, self.weights.take("wpe.weight", self.context_tokens, self.width))
        return lambda token_ids, positions: tokens(token_ids) + places(positions)

    def layer(self, ops: Ops, index: int) -> Layer:
        at, width = f"h.{index}.", self.width
        attention_norm, mlp_norm = self._norm(ops, at + "ln_1"), self._norm(ops, at + "ln_2")
        project = self._linear(ops, at + "attn.c_attn", width, 3 * width)
        attend = ops.attention(self.heads, self.head_width, scale=self.scale / (1 + index * self.scales_by_depth))
        merge = self._linear(ops, at + "attn.c_proj", width, width)
        expand = self._linear(ops, at + "mlp.c_fc", width, self.inner_width, self.activation)
        shrink = self._linear(ops, at + "mlp.c_proj", self.inner_width, width)

        def forward(x: Tensor) -> Tensor:
            x = merge(attend(*np.split(project(attention_norm(x)), 3, axis=1)), residual=x)
            return shrink(expand(mlp_norm(x)), residual=x)

        return forward

    def head(self, ops: Ops) -> Layer:
        # A few channels have huge gains, and in int8 they would drown their neighbours. About the square root of
        # each gain moves into the matrix, as a power of two, which changes nothing in the other precisions.
        _, exponents = np.frexp(self.weights.vector("ln_f.weight", self.width))
        moved = np.ldexp(np.float32(1), exponents // 2)
        norm = self._norm(ops, "ln_f", divisor=moved)
        name = "wte.weight" if self.tied and "lm_head.weight" not in self.weights else "lm_head.weight"
        table = self.weights.take(name, self.vocab_size, self.width)
        score = ops.linear(Weight(name + ".with_gains", table.shape, lambda: table.floats() * moved))
        return lambda x: score(norm(x))

    def _norm(self, ops: Ops, name: str, divisor: Tensor | float = 1) -> Layer:
        gain, bias = (self.weights.vector(f"{name}.{part}", self.width) / divisor for part in ("weight", "bias"))
        return ops.norm(gain, self.epsilon, bias, centered=True)

    def _linear(self, ops: Ops, name: str, inputs: int, outputs: int, activation: Activation = "identity") -> Linear:
        matrix = self.weights.take(name + ".weight", inputs, outputs).transposed()
        return ops.linear(matrix, bias=self.weights.vector(name + ".bias", outputs), activation=activation)
