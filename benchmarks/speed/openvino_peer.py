"""Runs requests through OpenVINO GenAI's continuous batching and prints generated tokens a second.

It runs in the venv that install_peers.sh makes. FILE has one chat completion request a line, of which the first
only warms up and is not timed.

    openvino_peer.py EXPORTED_MODEL_DIR FILE [--threads 2] [--max-batch 64]
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import openvino as ov
import openvino_genai as genai
from transformers import AutoTokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("file", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--max-batch", type=int, default=64)
    args = parser.parse_args()

    scheduler = genai.SchedulerConfig()
    scheduler.cache_size = 2
    scheduler.enable_prefix_caching = True
    scheduler.max_num_seqs = args.max_batch
    scheduler.max_num_batched_tokens = 512
    pipeline = genai.ContinuousBatchingPipeline(args.model, scheduler, "CPU", {"INFERENCE_NUM_THREADS": args.threads})
    tokenizer = AutoTokenizer.from_pretrained(args.model)

    prompts, configs = [], []
    for line in args.file.read_text().splitlines():
        body = json.loads(line)
        text = tokenizer.apply_chat_template(body["messages"], tokenize=False, add_generation_prompt=True)
        prompts.append(ov.Tensor(np.array([tokenizer.encode(text, add_special_tokens=False)], dtype=np.int64)))
        config = genai.GenerationConfig()
        config.max_new_tokens = body["max_tokens"]
        config.ignore_eos = True
        if body["temperature"]:
            config.do_sample = True
            config.temperature, config.top_k, config.top_p = body["temperature"], body["top_k"], body["top_p"]
        configs.append(config)

    pipeline.generate(prompts[:1], configs[:1])
    started = time.perf_counter()
    results = pipeline.generate(prompts[1:], configs[1:])
    seconds = time.perf_counter() - started
    tokens = sum(len(result.m_generation_ids[0]) for result in results)
    print(tokens / seconds)


if __name__ == "__main__":
    main()
