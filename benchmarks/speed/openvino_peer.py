"""Runs requests through OpenVINO GenAI's continuous batching. It runs in the venv that install_peers.sh makes.

Each line of its input is a JSON list of chat completion requests, which run together. It answers with a line of the
generated tokens and the seconds. A SETTING is a field of SchedulerConfig, or else a property of the pipeline.

    openvino_peer.py EXPORTED_MODEL_DIR [SETTING=VALUE...]
"""

import json
import sys
import time
from typing import Any

import numpy as np
import openvino as ov
import openvino_genai as genai
from transformers import AutoTokenizer


def generation_config(body: dict[str, Any], draft_tokens: int) -> genai.GenerationConfig:
    config = genai.GenerationConfig(max_new_tokens=body["max_tokens"], ignore_eos=True)
    if body["temperature"]:
        config.do_sample = True
        config.temperature, config.top_k, config.top_p = body["temperature"], body["top_k"], body["top_p"]
    if draft_tokens:
        config.num_assistant_tokens, config.max_ngram_size = draft_tokens, 3
    return config


def main() -> None:
    model, *pairs = sys.argv[1:]
    settings = {name: int(value) if value.isdigit() else value for name, value in (pair.split("=") for pair in pairs)}
    scheduler = genai.SchedulerConfig()
    for name in [name for name in settings if hasattr(scheduler, name)]:
        setattr(scheduler, name, settings.pop(name))
    if draft_tokens := int(settings.pop("num_assistant_tokens", 0)):
        settings["prompt_lookup"] = True
    pipeline = genai.ContinuousBatchingPipeline(model, scheduler, "CPU", settings)
    tokenizer = AutoTokenizer.from_pretrained(model)

    for line in sys.stdin:
        prompts, configs = [], []
        for body in json.loads(line):
            text = tokenizer.apply_chat_template(body["messages"], tokenize=False, add_generation_prompt=True)
            prompts.append(ov.Tensor(np.array([tokenizer.encode(text, add_special_tokens=False)], dtype=np.int64)))
            configs.append(generation_config(body, draft_tokens))
        started = time.perf_counter()
        results = pipeline.generate(prompts, configs)
        seconds = time.perf_counter() - started
        print(sum(len(result.m_generation_ids[0]) for result in results), seconds, flush=True)


if __name__ == "__main__":
    main()
