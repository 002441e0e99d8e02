"""MPNet: RoBERTa, with a learned bias on each score by how far the key is from the query."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from promptmill.models.encoders.families.bert import Bert, Roberta
from promptmill.models.ops.interface import Attention, Ops

# The least distance in each of one direction's buckets: single steps up to 8, and then 8 for every factor of 16.
_BUCKET_STARTS = (0, 1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91)


class MpNet(Bert):
    prefix = "mpnet."
    spellings: ClassVar[Mapping[str, str]] = {
        "attention.self.query": "attention.attn.q",
        "attention.self.key": "attention.attn.k",
        "attention.self.value": "attention.attn.v",
        "attention.output.dense": "attention.attn.o",
        "attention.output.LayerNorm": "attention.LayerNorm",
    }
    head = Roberta.head
    has_token_types = False
    first_position = 2

    def attention(self, ops: Ops) -> Attention:
        count = self.config.one_of("relative_attention_num_buckets", 2 * len(_BUCKET_STARTS))
        table = self.weights.take("encoder.relative_attention_bias.weight", count, self.heads).floats()
        distances = np.arange(1 - self.context_tokens, self.context_tokens)  # of the query after the key
        buckets = np.searchsorted(_BUCKET_STARTS, abs(distances), "right") - 1 + (distances < 0) * len(_BUCKET_STARTS)
        return ops.text_attention(self.width // self.heads, bias=np.ascontiguousarray(table[buckets].T))
