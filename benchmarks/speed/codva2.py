"""CodVa-2 at its full size, on random weights: the engine beside a plain torch loop with dynamic int8.

The loop serves one request at a time and quantises what the authors' server does: every linear layer but the head.
Settings come from PROMPTMILL_* variables.

    python -m benchmarks.speed.codva2
"""

import argparse
import os
import random
import tempfile
import time
import warnings
from pathlib import Path

import torch

from benchmarks.speed.bare_engine import tokens_per_s
from benchmarks.speed.codva2_torch import Cache, CodVa2, Config
from promptmill.cli.bench.workloads import Body
from promptmill.core.engine_settings import EngineSettings

TOKENIZER = "openai-community/gpt2"  # of about the real one's size; the prompts are token ids
PROMPT_TOKENS, NEW_TOKENS = 64, 128
SINGLE_ROWS, BATCHED_ROWS = 3, 64


def bodies(rows: int) -> list[Body]:
    rng = random.Random(0)
    prompts = ([rng.randrange(50000) for _ in range(PROMPT_TOKENS)] for _ in range(rows))
    return [{"prompt": prompt, "max_tokens": NEW_TOKENS, "temperature": 0, "ignore_eos": True} for prompt in prompts]


def loop_tokens_per_s(model: torch.nn.Module, requests: list[Body]) -> float:
    model([0] * PROMPT_TOKENS, {})  # warms up
    started = time.perf_counter()
    for request in requests:
        cache: Cache = {}
        token_ids = request["prompt"]
        for _ in range(NEW_TOKENS):
            token_ids = [int(model(token_ids, cache).argmax())]
    return len(requests) * NEW_TOKENS / (time.perf_counter() - started)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    threads = EngineSettings().threads or len(os.sched_getaffinity(0))
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    model = CodVa2(Config()).eval()
    print(f"{sum(tensor.numel() for tensor in model.parameters()):,} parameters, {threads} threads")
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Path(folder, "step_0.pt")
        torch.save({"model": model.state_dict()}, checkpoint)
        settings = EngineSettings(model=str(checkpoint), tokenizer=TOKENIZER, cache_dir=Path(folder), threads=threads)
        single = tokens_per_s(settings, bodies(SINGLE_ROWS), one_at_a_time=True)
        batched = tokens_per_s(settings, bodies(BATCHED_ROWS))
    with warnings.catch_warnings(action="ignore"):  # torch has deprecated this interface
        quantised = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}, torch.qint8)
        loop = loop_tokens_per_s(quantised, bodies(SINGLE_ROWS))
    print(f"torch loop, dynamic int8: {loop:.0f} tokens/s")
    print(f"{settings.precision}, one at a time: {single:.0f} tokens/s ({single / loop:.1f}x)")
    print(f"{settings.precision}, {BATCHED_ROWS} at once: {batched:.0f} tokens/s ({batched / loop:.1f}x)")


if __name__ == "__main__":
    main()
