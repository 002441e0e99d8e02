"""Gemma 4: Gemma 3 with wider heads in its global layers. Each size of it also has some of these: an input for each
layer, upper layers that attend to a lower one's keys and values, keys that serve as values, and experts.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from promptmill.models.architectures.base import Embedding, configured_activation, lookup
from promptmill.models.architectures.feed_forward import expert_counts, feed_forward, separate_matrices, stored_experts
from promptmill.models.architectures.gemma3 import NORMS
from promptmill.models.architectures.llama import Llama, soft_capped_head
from promptmill.models.architectures.rotary import rope_of_layer_type, scaled_frequencies
from promptmill.models.architectures.windows import FULL, SLIDING, configured_windows, layer_types
from promptmill.models.config import MOST_WIDTH, Config
from promptmill.models.ops.angles import Rotation
from promptmill.models.ops.interface import Layer, Linear, Ops, Routing, Tensor
from promptmill.models.source import ModelSource


class Gemma4(Llama):
    config_defaults = {
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "hidden_activation": "gelu_pytorch_tanh",
        "max_position_embeddings": 131072,
        "sliding_window": 512,
        "tie_word_embeddings": True,
        "hidden_size_per_layer_input": 256,
        "rope_parameters": {
            SLIDING: {"rope_theta": 1e4},
            FULL: {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.25},
        },
    }

    def __init__(self, source: ModelSource) -> None:
        super().__init__(source)
        config = self.config
        self.activation = configured_activation(config, "hidden_activation")
        self.windows = configured_windows(config, self._layer_types)
        self.input_width = config.size("hidden_size_per_layer_input", 0, least=0, most=MOST_WIDTH)
        self.first_sharing = self.layer_count - config.size("num_kv_shared_layers", 0, least=0, most=self.layer_count)
        if set(self._layer_types[: self.first_sharing]) != set(self._layer_types):
            raise config.error("num_kv_shared_layers", "leaves a type of layer with no keys and values to share")
        if self.input_width or self.first_sharing < self.layer_count:
            self.why_not_in_stages = "its layers read the embedding, or the keys and values of earlier layers"
        config.one_of("use_bidirectional_attention", None, "vision")
        # What a forward pass hands past the layers in between.
        self._embedded: Tensor
        self._attend_by_type: dict[str, Layer] = {}

    def embedding(self, ops: Ops) -> Embedding:
        """The layers' inputs follow the token's embedding, in further columns."""
        embed, scale = super().embedding(ops), np.float32(math.sqrt(self.width))
        if not self.input_width:
            return lambda token_ids, positions: embed(token_ids, positions) * scale
        rows = self.config.size("vocab_size_per_layer_input", 262144, least=self.vocab_size)
        table = self.weight("model.embed_tokens_per_layer.weight", rows, self.layer_count * self.input_width)
        inputs, input_scale = lookup(ops, table), np.float32(math.sqrt(self.input_width / 2))
        return lambda token_ids, at: np.hstack([embed(token_ids, at) * scale, inputs(token_ids) * input_scale])

    def layer(self, ops: Ops, index: int) -> Layer:
        at = f"model.layers.{index}."
        before_attention, after_attention, before_mlp, after_mlp = (self.norm(ops, f"{at}{n}_layernorm") for n in NORMS)
        attention, mlp = self.attention(ops, index), self.mlp(ops, index)
        with_experts = self._experts(ops, at) if self.config.flag("enable_moe_block", False) else None
        own_input = self._own_input(ops, index) if self.input_width else None
        scale = self.weights.vector(at + "layer_scalar", 1)

        def forward(x: Tensor) -> Tensor:
            if index == 0:
                self._embedded, x = x, x[:, : self.width]
            x = ops.add(x, after_attention(attention(before_attention(x))))
            dense = mlp(before_mlp(x))
            x = ops.add(x, after_mlp(with_experts(x, dense) if with_experts else dense))
            return ops.multiply(ops.add(x, own_input(x)) if own_input else x, scale)

        return forward

    def head(self, ops: Ops) -> Layer:
        return soft_capped_head(self, ops)

    def attention(self, ops: Ops, index: int) -> Linear:
        at, layer_type = f"model.layers.{index}.self_attn.", self._layer_types[index]
        head_width, _ = self._head_shape(index)
        query_width = self.query_width // self.head_width * head_width
        project = self._linear(ops, {at + "q_proj": query_width}, self.width, self.qkv_bias)
        norm, rotate = self.norm(ops, at + "q_norm", head_width), ops.rotary(self.frequencies[index])
        if index < self.first_sharing:
            remember = self._keys_and_values(ops, index)
        else:
            self.weights.ignore(at + "[kv]_*")
        merge = self._linear(ops, {at + "o_proj": self.width}, query_width, self.output_bias)

        def forward(x: Tensor, residual: Tensor | None = None) -> Tensor:
            if index < self.first_sharing:
                self._attend_by_type[layer_type] = remember(x)
            return merge(self._attend_by_type[layer_type](rotate(norm(project(x)))), residual)

        return forward

    def mlp(self, ops: Ops, index: int) -> Linear:
        is_doubled = index >= self.first_sharing and self.config.flag("use_double_wide_mlp", False)
        matrices = separate_matrices(self, f"model.layers.{index}.mlp.", self.inner_width * (1 + is_doubled))
        return feed_forward(self, ops, matrices)

    def layer_frequencies(self, index: int) -> Tensor | Rotation:
        rope = rope_of_layer_type(self.config, self._layer_types[index])
        return scaled_frequencies(self.config, rope, 1e4, self._head_shape(index)[0])

    def _keys_and_values(self, ops: Ops, index: int) -> Callable[[Tensor], Layer]:
        """The result takes a layer's input, and gives what attends to it with any layer's queries."""
        at, (head_width, kv_heads) = f"model.layers.{index}.self_attn.", self._head_shape(index)
        keys_are_values = self._layer_types[index] == FULL and self.config.flag("attention_k_eq_v", False)
        names, kv_width = ["k_proj"] if keys_are_values else ["k_proj", "v_proj"], kv_heads * head_width
        project = self._linear(ops, {at + name: kv_width for name in names}, self.width, self.qkv_bias)
        key_norm, rotate = self.norm(ops, at + "k_norm", head_width), ops.rotary(self.frequencies[index])
        value_norm = ops.norm(np.ones(head_width, np.float32), self.epsilon)
        attend = ops.attention(kv_heads, head_width, self.windows[index], scale=1)

        def remember(x: Tensor) -> Layer:
            projected = project(x)
            keys, values = rotate(key_norm(projected[:, :kv_width])), value_norm(projected[:, -kv_width:])
            return lambda queries: attend(queries, keys, values)

        return remember

    def _experts(self, ops: Ops, at: str) -> Callable[[Tensor, Tensor], Tensor]:
        """The result takes the layer's stream, and what the dense feed-forward made of it."""
        count, chosen = expert_counts(self.config, "num_experts", "top_k_experts")
        router_norm = ops.norm(
            self.weights.vector(at + "router.scale", self.width) / math.sqrt(self.width), self.epsilon
        )
        route = ops.precise_linear(self.weight(at + "router.proj.weight", count, self.width))
        experts = stored_experts(self, at + "experts.", count, self.config.size("moe_intermediate_size"))
        routing = Routing(chosen, scales=self.weights.vector(at + "router.per_expert_scale", count))
        mix, before = ops.experts(experts, routing, self.activation), self.norm(ops, at + "pre_feedforward_layernorm_2")
        after_dense, after = (self.norm(ops, f"{at}post_feedforward_layernorm_{number}") for number in (1, 2))
        return lambda x, dense: ops.add(after_dense(dense), after(mix(before(x), route(router_norm(x)))))

    def _own_input(self, ops: Ops, index: int) -> Layer:
        at, width, first = f"model.layers.{index}.", self.input_width, index * self.input_width
        projections = self.weight("model.per_layer_model_projection.weight", self.layer_count * width, self.width)
        project = ops.linear(projections.rows(first, width))
        # The projection is divided by the root of the model's width before this norm, and by that of 2 after it.
        gain = self.weights.vector("model.per_layer_projection_norm.weight", width) * math.sqrt(0.5)
        norm = ops.norm(gain, self.epsilon * self.width)
        gate = ops.linear(
            self.weight(at + "per_layer_input_gate.weight", width, self.width), activation=self.activation
        )
        widen = ops.linear(self.weight(at + "per_layer_projection.weight", self.width, width))
        after = self.norm(ops, at + "post_per_layer_input_norm")

        def forward(x: Tensor) -> Tensor:
            token, inputs = np.split(self._embedded, [self.width], axis=1)
            own = ops.add(norm(project(token)), inputs[:, first : first + width])
            return after(widen(ops.multiply(gate(x), own)))

        return forward

    def _head_shape(self, index: int) -> tuple[int, int]:
        """A layer's head width and its number of KV heads. Older files describe all the global layers at once."""
        config, heads = self.config, self.query_width // self.head_width
        own, names = Config({}, config.origin), ("head_dim", "num_key_value_heads")
        if "per_layer_config" in config:
            listed = config.section("per_layer_config")
            own = next((listed.section(key) for key in listed.fields if key.lstrip("0") == str(index or "")), own)
            for name in own.fields.keys() - names:
                own.one_of(name, config.fields.get(name))
        elif self._layer_types[index] == FULL:
            own = config.over({"global_head_dim": 512})
            has_own_count = config.flag("attention_k_eq_v", False)
            names = ("global_head_dim", "num_global_key_value_heads" if has_own_count else "num_key_value_heads")
        return own.size(names[0], self.head_width, most=MOST_WIDTH), own.divisor(names[1], heads, self.kv_heads)

    @cached_property
    def _layer_types(self) -> list[str]:
        listed = layer_types(self.config, [(index + 1) % 6 != 0 for index in range(self.layer_count)])
        return [*listed[: self.layer_count - 1], FULL]  # transformers makes the last one global, whatever is listed


class Gemma4Unified(Gemma4):
    """Images and sound enter it without encoders. For text, only its defaults differ."""

    config_defaults = Gemma4.config_defaults | {
        "max_position_embeddings": 262144,
        "sliding_window": 1024,
        "hidden_size_per_layer_input": 0,
    }
