"""BERT: learned positions, and a layer norm after each branch. Its relatives differ mostly in their names."""

from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar

import numpy as np

from promptmill.models.architectures.base import lookup
from promptmill.models.checkpoint import Checkpoint
from promptmill.models.config import MOST_LAYERS, MOST_WIDTH
from promptmill.models.encoders.families.base import Embedding, inner_activation, precise_dense
from promptmill.models.ops.interface import MOST_TEXT_TOKENS, Activation, Attention, Indices, Layer, Linear, Ops, Tensor
from promptmill.models.readers.weight_files import read_weights
from promptmill.models.source import ModelSource


class Bert:
    prefix = "bert."  # of the tensors' names, if the checkpoint has a head
    spellings: ClassVar[Mapping[str, str]] = {}  # the family's own for BERT's fields and parts of a layer
    head = ("pooler.dense", "classifier")
    head_activation: Activation = "tanh"
    has_token_types = True
    first_position = 0

    def __init__(self, source: ModelSource) -> None:
        self.source = source
        self.config = config = source.config()
        self.vocab_size = config.size("vocab_size")
        self.width = config.size(self._own("hidden_size"), most=MOST_WIDTH)
        self.layer_count = config.size(self._own("num_hidden_layers"), most=MOST_LAYERS)
        self.inner_width = config.size(self._own("intermediate_size"))
        self.heads = config.divisor(self._own("num_attention_heads"), of=self.width)
        self.positions = config.size("max_position_embeddings", 512, self.first_position + 1, MOST_TEXT_TOKENS)
        self.context_tokens = self.positions - self.first_position
        self.epsilon = config.number("layer_norm_eps", 1e-12)
        self.activation = inner_activation(config, self._own("hidden_act"))
        config.one_of("position_embedding_type", "absolute")
        config.one_of("is_decoder", False)
        config.one_of("quantization_config", None)

    @cached_property
    def weights(self) -> Checkpoint:
        def renamed(name: str) -> str:  # the oldest checkpoints have TensorFlow's names
            return name.removeprefix(self.prefix).replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")

        weights = read_weights(self.source).renamed(renamed)
        weights.ignore(
            "embeddings.*_ids", "pooler.*", "cls.*", "lm_head.*", "vocab_*"
        )  # buffers, and heads for training
        return weights

    @property
    def multiply_adds_per_token(self) -> int:
        return self.layer_count * self.width * (4 * self.width + 2 * self.inner_width)

    def embed(self, ops: Ops) -> Embedding:
        words = lookup(ops, self.weights.take("embeddings.word_embeddings.weight", self.vocab_size, self.width))
        places = self.weights.take("embeddings.position_embeddings.weight", self.positions, self.width).floats()
        types = np.zeros((1, self.width), np.float32)
        if self.has_token_types:
            count = self.config.size("type_vocab_size", 2)
            types = self.weights.take("embeddings.token_type_embeddings.weight", count, self.width).floats()
        by_type_and_place = types[[0, min(1, len(types) - 1)], None] + places[self.first_position :]

        def embed(token_ids: Indices, positions: Indices, token_types: Indices) -> Tensor:
            rows = words(token_ids)
            rows += by_type_and_place[token_types, positions]
            return rows

        return embed

    def layers(self, ops: Ops) -> list[Layer]:
        attend = self.attention(ops)
        blocks = (self._layer(ops, f"{self._own('encoder.layer')}.{i}.", attend) for i in range(self.layer_count))
        return [self._norm(ops, "embeddings.LayerNorm"), *blocks]

    def classifier(self, ops: Ops, labels: int) -> tuple[str, Layer]:
        mix = precise_dense(ops, self.weights, self.head[0], self.width, self.width, self.head_activation)
        score = precise_dense(ops, self.weights, self.head[1], labels, self.width)
        return "cls", lambda x: score(mix(x))

    def attention(self, ops: Ops) -> Attention:
        return ops.text_attention(self.width // self.heads)

    def _layer(self, ops: Ops, at: str, attend: Attention) -> Layer:
        def linear(parts: list[str], outputs: int, inputs: int, activation: Activation = "identity") -> Linear:
            names = [at + self._own(part) for part in parts]
            matrices = (self.weights.take(name + ".weight", outputs, inputs) for name in names)
            bias = np.concatenate([self.weights.vector(name + ".bias", outputs) for name in names])
            return ops.linear(*matrices, bias=bias, activation=activation)

        project = linear([f"attention.self.{part}" for part in ("query", "key", "value")], self.width, self.width)
        merge = linear(["attention.output.dense"], self.width, self.width)
        expand = linear(["intermediate.dense"], self.inner_width, self.width, self.activation)
        shrink = linear(["output.dense"], self.width, self.inner_width)
        attention_norm = self._norm(ops, at + self._own("attention.output.LayerNorm"))
        mlp_norm = self._norm(ops, at + self._own("output.LayerNorm"))

        def forward(x: Tensor) -> Tensor:
            x = attention_norm(merge(attend(*np.split(project(x), 3, axis=1)), residual=x))
            return mlp_norm(shrink(expand(x), residual=x))

        return forward

    def _norm(self, ops: Ops, name: str) -> Layer:
        gain, bias = (self.weights.vector(f"{name}.{part}", self.width) for part in ("weight", "bias"))
        return ops.norm(gain, self.epsilon, bias, centered=True)

    def _own(self, name: str) -> str:
        return self.spellings.get(name, name)


class DistilBert(Bert):
    prefix = "distilbert."
    spellings: ClassVar[Mapping[str, str]] = {
        "hidden_size": "dim",
        "num_hidden_layers": "n_layers",
        "intermediate_size": "hidden_dim",
        "num_attention_heads": "n_heads",
        "hidden_act": "activation",
        "encoder.layer": "transformer.layer",
        "attention.self.query": "attention.q_lin",
        "attention.self.key": "attention.k_lin",
        "attention.self.value": "attention.v_lin",
        "attention.output.dense": "attention.out_lin",
        "attention.output.LayerNorm": "sa_layer_norm",
        "intermediate.dense": "ffn.lin1",
        "output.dense": "ffn.lin2",
        "output.LayerNorm": "output_layer_norm",
    }
    head = ("pre_classifier", "classifier")
    head_activation = "relu"
    has_token_types = False


class Roberta(Bert):
    """Also XLM-R and CamemBERT. Positions are counted from after the id of the padding token."""

    prefix = "roberta."
    head = ("classifier.dense", "classifier.out_proj")

    def __init__(self, source: ModelSource) -> None:
        self.first_position = source.config().size("pad_token_id", 1, least=0) + 1
        super().__init__(source)
