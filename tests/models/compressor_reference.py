"""RecursiveCompressor revision B on a whole sequence, one vector at a time, as its description has it."""

import json

import numpy as np
import torch

from tests.tiny_models import write_tiny_tokenizer

_NORMS = ("mha_encoder", "compressor_q", "compressor_kv", "decompressor_q", "decompressor_kv")


def write_compressor(folder, chunk_size, compress_size, width=36, inner=50):
    vocab = write_tiny_tokenizer(folder)
    config = {"model_type": "recursive_compressor", "vocab_size": vocab, "d_model": width, "d_ff": inner}
    config |= {"num_heads": 2, "num_layers": 2, "chunk_size": chunk_size, "compress_size": compress_size}
    layer = {f"attention.norm_{name}.weight": (width,) for name in _NORMS}
    layer |= {f"attention.{name}": (compress_size, width) for name in ("initial_context", "compressor_query_pos")}
    maps = {"ffn.ffn.linear1": (2 * inner, width), "ffn.ffn.linear2": (width, inner)}
    for attention in ("encoder", "compressor", "decompressor"):
        for name in ("query", "key", "value", "gate", "out"):
            maps[f"attention.mha_{attention}.{name}_linear"] = (width, width)
    for name, shape in maps.items():
        layer |= {name + ".weight": shape, name + ".bias": shape[:1]}
    layer |= {"ffn.norm.weight": (width,), "attention.mask_tril": (chunk_size, chunk_size)}
    shapes = {"embedding.weight": (vocab, width), "norm.weight": (width,), "head.weight": (vocab, width)}
    shapes |= {f"layers.{index}.{name}": shape for index in range(2) for name, shape in layer.items()}
    torch.manual_seed(0)
    state = {name: torch.randn(shape) * shape[-1] ** -0.5 + ("norm" in name) for name, shape in shapes.items()}
    torch.save(state, folder / "full_model.pt")
    (folder / "config.json").write_text(json.dumps(config))
    return folder


class Reference:
    def __init__(self, folder):
        self.config = json.loads((folder / "config.json").read_text())
        self.weights = {name: value.double().numpy() for name, value in torch.load(folder / "full_model.pt").items()}

    def logits(self, token_ids):
        x, queries = self.weights["embedding.weight"][token_ids], []
        for index in range(self.config["num_layers"]):
            y, summaries = self.mix(f"layers.{index}.attention.", x, queries)
            x, *queries = (self.feed_forward(f"layers.{index}.ffn.", v) for v in (y, *summaries))
        return self.norm("norm", x) @ self.weights["head.weight"].T

    def mix(self, at, x, queries):
        size, offsets = self.config["chunk_size"], self.weights[at + "compressor_query_pos"]
        chunks = [x[start : start + size] for start in range(0, len(x), size)]
        contexts, handed_on = [self.weights[at + "initial_context"]], []
        if len(x) >= size:
            z = []
            for c, chunk in enumerate(chunks[: len(x) // size]):
                asking = (queries[0][c] if queries else chunk[-1]) + offsets
                z.append([self.attend(at, "compressor", "compressor_q", "compressor_kv", q, chunk) for q in asking])
            ys, above = zip(*(self.mix(at, slot, queries[1:]) for slot in np.swapaxes(z, 0, 1)), strict=True)
            handed_on = [np.stack(ys, axis=1), *(np.mean(level, axis=0) for level in zip(*above, strict=True))]
            contexts += list(handed_on[0])
        y = []
        for chunk, context in zip(chunks, contexts, strict=False):
            u = [self.attend(at, "decompressor", "decompressor_q", "decompressor_kv", v, context) for v in chunk]
            y += [self.attend(at, "encoder", "mha_encoder", "mha_encoder", v, u[: t + 1]) for t, v in enumerate(u)]
        return np.array(y), handed_on

    def attend(self, at, name, query_norm, memory_norm, x, memory):
        a, m = self.norm(f"{at}norm_{query_norm}", x), self.norm(f"{at}norm_{memory_norm}", np.array(memory))
        at, heads = f"{at}mha_{name}.", self.config["num_heads"]
        query = self.affine(at + "query_linear", a).reshape(heads, -1)
        keys, values = (self.affine(f"{at}{part}_linear", m).reshape(len(m), heads, -1) for part in ("key", "value"))
        shares = np.exp((keys * query).sum(-1, keepdims=True) / query.shape[1] ** 0.5)
        read = ((shares * values).sum(0) / shares.sum(0)).ravel()
        return x + self.affine(at + "out_linear", read / (1 + np.exp(-self.affine(at + "gate_linear", a))))

    def feed_forward(self, at, x):
        p, r = np.split(self.affine(at + "ffn.linear1", self.norm(at + "norm", x)), 2, axis=-1)
        return x + self.affine(at + "ffn.linear2", p / (1 + np.exp(-p)) * r)

    def affine(self, name, x):
        return x @ self.weights[name + ".weight"].T + self.weights[name + ".bias"]

    def norm(self, name, x):
        return self.weights[name + ".weight"] * x / np.sqrt((x**2).mean(-1, keepdims=True) + 1.1920929e-7)
