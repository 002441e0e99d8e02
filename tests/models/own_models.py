"""Architectures as users bring them."""

import numpy as np
import torch
from torch import nn

from promptmill.models.architectures.base import Transformer, lookup
from promptmill.models.architectures.llama import Llama


class GruModel(nn.Module):
    def __init__(self, vocab_size, d_model, max_seq_len=2048):
        super().__init__()
        self.embed, self.places = nn.Embedding(vocab_size, d_model), nn.Embedding(max_seq_len, d_model)
        self.body = nn.ModuleList([nn.GRU(d_model, d_model, batch_first=True), nn.Dropout(0.5)])
        self.head = nn.Linear(d_model, vocab_size)

    def forward(self, token_ids):
        x = self.embed(token_ids) + self.places(torch.arange(token_ids.shape[1]))
        return self.head(self.body[1](self.body[0](x)[0]))


class FromArgs(GruModel):
    def __init__(self, args):
        super().__init__(args.vocab_size, args.d_model, args.seq_len)

    def forward(self, token_ids):
        return super().forward(token_ids), None


class LastOnly(GruModel):
    def forward(self, token_ids):
        return super().forward(token_ids)[:, -1]


class NeedsMore(nn.Linear):
    """No checkpoint gives its arguments."""


class OneAttention(Transformer):
    """The example in docs/own-models.md."""

    def __init__(self, source):
        super().__init__(source)
        self.vocab_size, self.context_tokens = self.config.size("vocab_size"), self.config.size("max_len")
        self.width, self.layer_count = self.config.size("width"), self.config.size("layers")

    def embedding(self, ops):
        rows = lookup(ops, self.weights.take("embed", self.vocab_size, self.width))
        return lambda token_ids, positions: rows(token_ids)

    def layer(self, ops, index):
        norm = ops.norm(self.weights.vector(f"{index}.norm", self.width), epsilon=1e-6)
        project = ops.linear(self.weights.take(f"{index}.qkv", 3 * self.width, self.width))
        attend = ops.attention(kv_heads=1, head_width=self.width)
        return lambda x: ops.add(x, attend(*np.split(project(norm(x)), 3, axis=1)))

    def head(self, ops):
        return ops.linear(self.weights.take("embed", self.vocab_size, self.width))


class OwnPositions(Llama):
    """A relative that was written when rotary frequencies were always a plain vector."""

    def positioning(self, ops, index):
        rotate, edge = ops.rotary(self.frequencies[index]), self.query_width
        return lambda both: (rotate(both[:, :edge]), rotate(both[:, edge:]))
