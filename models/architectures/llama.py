"""Llama: pre-norm blocks of grouped-query attention with rotary positions, and a gated feed-forward."""

import numpy as np

from promptmill.models.architectures.base import Embedding, Transformer, lookup
from promptmill.models.architectures.rotary import configured_frequencies
from promptmill.models.ops.interface import Layer, Linear, Ops, Tensor
from promptmill.models.source import ModelSource

_EMBEDDING, _HEAD = "model.embed_tokens.weight", "lm_head.weight"


class Llama(Transformer):
    def __init__(self, source: ModelSource) -> None:
        super().__init__(source)
        config = self.config
        self.vocab_size = config.size("vocab_size")
        self.context_tokens = config.size("max_position_embeddings", 2048)
        self.width = config.size("hidden_size")
        self.layer_count = config.size("num_hidden_layers")
        self.inner_width = config.size("intermediate_size")
        self.heads = config.size("num_attention_heads")
        self.kv_heads = config.size("num_key_value_heads", self.heads)
        self.head_width = config.size("head_dim", self.width // self.heads)
        self.epsilon = config.number("rms_norm_eps", 1e-6)
        self.frequencies = configured_frequencies(config, self.head_width)
        self.tied = config.flag("tie_word_embeddings", False)
        self.attention_bias = config.flag("attention_bias", False)
        config.one_of("mlp_bias", False)
        config.one_of("hidden_act", "silu")
        config.one_of("rope_interleaved", False)
        config.one_of("quantization_config", None)
        if self.heads % self.kv_heads:
            raise config.error("num_key_value_heads", "does not divide `num_attention_heads`")

    def embedding(self, ops: Ops) -> Embedding:
        rows = lookup(ops, self.weights.take(_EMBEDDING, self.vocab_size, self.width))
        return lambda token_ids, _: rows(token_ids)

    def layer(self, ops: Ops, index: int) -> Layer:
        at = f"model.layers.{index}."
        query_width, kv_width = self.heads * self.head_width, self.kv_heads * self.head_width
        projections = {"q_proj": query_width, "k_proj": kv_width, "v_proj": kv_width}
        attention_norm = self._norm(ops, at + "input_layernorm")
        project = self._linear(ops, at + "self_attn.", projections, self.width, self.attention_bias)
        rotate = ops.rotary(self.frequencies)
        attend = ops.attention(self.kv_heads, self.head_width)
        merge = self._linear(ops, at + "self_attn.", {"o_proj": self.width}, query_width, self.attention_bias)
        mlp_norm = self._norm(ops, at + "post_attention_layernorm")
        gate, up = (self.weights.take(f"{at}mlp.{x}_proj.weight", self.inner_width, self.width) for x in ("gate", "up"))
        expand = ops.gated_linear(gate, up, "silu")
        shrink = self._linear(ops, at + "mlp.", {"down_proj": self.width}, self.inner_width, has_bias=False)

        def forward(x: Tensor) -> Tensor:
            turning, values = np.split(project(attention_norm(x)), [query_width + kv_width], axis=1)
            queries, keys = np.split(rotate(turning), [query_width], axis=1)
            x = merge(attend(queries, keys, values), residual=x)
            return shrink(expand(mlp_norm(x)), residual=x)

        return forward

    def head(self, ops: Ops) -> Layer:
        norm = self._norm(ops, "model.norm")
        score = ops.linear(self.weights.take(_EMBEDDING if self.tied else _HEAD, self.vocab_size, self.width))
        self.weights.ignore(_HEAD, "*.rotary_emb.inv_freq")  # copies that some checkpoints keep
        return lambda x: score(norm(x))

    def _norm(self, ops: Ops, name: str) -> Layer:
        return ops.norm(self.weights.vector(name + ".weight", self.width), self.epsilon)

    def _linear(self, ops: Ops, at: str, outputs: dict[str, int], inputs: int, has_bias: bool) -> Linear:
        matrices = [self.weights.take(f"{at}{name}.weight", width, inputs) for name, width in outputs.items()]
        biases = [self.weights.vector(f"{at}{name}.bias", width) for name, width in outputs.items() if has_bias]
        return ops.linear(*matrices, bias=np.concatenate(biases) if biases else None)
