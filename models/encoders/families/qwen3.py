"""Qwen3-Embedding: the language model's own layers, with attention that caches nothing."""

from functools import cached_property

from promptmill.models.architectures.qwen3 import Qwen3
from promptmill.models.checkpoint import Checkpoint
from promptmill.models.encoders.families.base import Embedding, precise_dense
from promptmill.models.ops.interface import MOST_TEXT_TOKENS, Attention, Layer, Ops
from promptmill.models.readers.weight_files import read_weights


class Qwen3Encoder(Qwen3):
    @cached_property
    def weights(self) -> Checkpoint:
        weights = read_weights(self.source).renamed(lambda name: "model." + name.removeprefix("model."))
        weights.ignore("model.lm_head.weight")
        return weights

    @property
    def multiply_adds_per_token(self) -> int:
        return self.layer_count * self.width * (2 * self.query_width + 2 * self.kv_width + 3 * self.inner_width)

    def embed(self, ops: Ops) -> Embedding:
        words = self.embedding(ops)
        return lambda token_ids, positions, _: words(token_ids, positions)

    def layers(self, ops: Ops) -> list[Layer]:
        return [*(self.layer(ops, index) for index in range(self.layer_count)), self.norm(ops, "model.norm")]

    def classifier(self, ops: Ops, labels: int) -> tuple[str, Layer]:
        return "lasttoken", precise_dense(ops, self.weights, "model.score", labels, self.width, has_bias=False)

    def attend(self, ops: Ops, index: int) -> Attention:
        return ops.text_attention(self.head_width, before=(self.windows[index] or MOST_TEXT_TOKENS) - 1, after=0)
