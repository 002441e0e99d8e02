"""CodVa-2 as a plain torch module with a KV cache: the baseline of codva2.py, and a reference for the tests."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

Cache = dict[int, tuple[Tensor, Tensor]]  # by layer


@dataclass(frozen=True)
class Config:
    """The defaults are those of the published model."""

    vocab_size: int = 50304
    d_model: int = 896
    n_layers: int = 18
    n_heads: int = 14
    n_kv_heads: int = 2
    max_len: int = 2048
    rope_theta: float = 500000
    window_size: int = 512
    pattern_mult: float = 2.5
    reason_mult: float = 0.75
    reason_depth: int = 2
    gate_hidden: int = 64


class Norm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.w = nn.Parameter(1 + torch.randn(width) / 10)

    def forward(self, x: Tensor) -> Tensor:
        return functional.rms_norm(x, self.w.shape, self.w, eps=1e-6)


def linear(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, bias=False)


class Attention(nn.Module):
    def __init__(self, config: Config, index: int) -> None:
        super().__init__()
        width, head = config.d_model, config.d_model // config.n_heads
        self.index, self.pairs, self.groups = index, config.n_heads // 2, max(1, config.n_kv_heads // 2)
        self.reach = config.max_len if index % 2 else config.window_size
        self.wq, self.wk = linear(width, 2 * self.pairs * head), linear(width, 2 * self.groups * head)
        self.wv, self.wo = linear(width, self.groups * head), linear(self.pairs * head, width)
        self.q_norm, self.k_norm, self.out_norm = Norm(head), Norm(head), Norm(head)
        self.lambda1, self.lambda2 = (nn.Parameter(torch.randn(()) / 10) for _ in range(2))

    def forward(self, x: Tensor, cosines: Tensor, sines: Tensor, cache: Cache) -> Tensor:
        def rotated(heads: Tensor) -> Tensor:
            first, second = heads.permute(2, 1, 0, 3).chunk(2, dim=-1)  # [branch, head, position, channel]
            return torch.cat([first * cosines - second * sines, second * cosines + first * sines], dim=-1)

        queries = rotated(self.q_norm(self.wq(x).view(len(x), self.pairs, 2, -1)))
        keys = rotated(self.k_norm(self.wk(x).view(len(x), self.groups, 2, -1)))
        values = self.wv(x).view(1, len(x), self.groups, -1).transpose(1, 2).expand_as(keys)
        if self.index in cache:
            keys, values = (torch.cat(both, dim=2) for both in zip(cache[self.index], (keys, values), strict=True))
        cache[self.index] = keys, values
        positions = torch.arange(keys.shape[2])
        distances = positions[-len(x) :, None] - positions
        visible = (distances >= 0) & (distances <= self.reach)
        first, second = functional.scaled_dot_product_attention(queries, keys, values, visible, enable_gqa=True)
        difference = first - (self.lambda1.exp() - self.lambda2.exp() + 0.5) * second
        return self.wo(self.out_norm(difference).transpose(0, 1).flatten(1))


class FeedForward(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width = config.d_model
        wide = math.ceil(int(width * config.pattern_mult) / 256) * 256
        deep = math.ceil(int(width * config.reason_mult) / 64) * 64
        self.pat_gate, self.pat_up, self.pat_down = linear(width, wide), linear(width, wide), linear(wide, width)
        self.reason = nn.Sequential()
        for depth in range(config.reason_depth):
            self.reason.extend([linear(deep if depth else width, deep), nn.SiLU()])
        self.reason.append(linear(deep, width))
        self.merge = nn.Parameter(torch.randn(width))

    def forward(self, x: Tensor) -> Tensor:
        wide = self.pat_down(functional.silu(self.pat_gate(x)) * self.pat_up(x))
        return torch.lerp(self.reason(x), wide, self.merge.sigmoid())


class Block(nn.Module):
    def __init__(self, config: Config, index: int) -> None:
        super().__init__()
        self.norm1, self.attn = Norm(config.d_model), Attention(config, index)
        self.norm2, self.ffn = Norm(config.d_model), FeedForward(config)

    def forward(self, x: Tensor, cosines: Tensor, sines: Tensor, cache: Cache) -> Tensor:
        x = x + self.attn(self.norm1(x), cosines, sines, cache)
        return x + self.ffn(self.norm2(x))


class CodVa2(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width, head = config.d_model, config.d_model // config.n_heads
        self.embed = nn.Embedding(config.vocab_size, width)
        nn.init.normal_(self.embed.weight, std=width**-0.5)
        gate = nn.Sequential(nn.Linear(width, config.gate_hidden), nn.SiLU(), nn.Linear(config.gate_hidden, 1))
        self.importance = nn.ModuleDict({"net": gate})
        self.blocks = nn.ModuleList(Block(config, index) for index in range(config.n_layers))
        self.final_norm = Norm(width)
        self.angles = torch.arange(config.max_len)[:, None] * config.rope_theta ** -(torch.arange(0, head, 2) / head)
        self.register_buffer("rope_cos", torch.zeros_like(self.angles))  # checkpoints have them, and they go unused
        self.register_buffer("rope_sin", torch.zeros_like(self.angles))

    @torch.inference_mode()
    def forward(self, token_ids: list[int], cache: Cache) -> Tensor:
        """The logits after the last token."""
        start = cache[0][0].shape[2] if cache else 0
        angles = self.angles[start : start + len(token_ids)]
        cosines, sines = angles.cos(), angles.sin()
        x = self.embed(torch.tensor(token_ids))
        x = x * (0.5 + self.importance["net"](x).sigmoid())
        for block in self.blocks:
            x = block(x, cosines, sines, cache)
        return self.embed.weight @ self.final_norm(x[-1])
