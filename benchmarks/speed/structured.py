"""Compares the speed of answers that follow a JSON schema with free answers of the same lengths.

python -m benchmarks.speed.structured
"""

import json
import statistics
from pathlib import Path

from benchmarks.speed.bare_engine import generate, tokens_per_s
from promptmill.cli.bench.workloads import WORKLOADS
from promptmill.core.engine_settings import EngineSettings
from promptmill.worker.engine.loading import load_engine

SCHEMA = json.loads((Path(__file__).parents[2] / "examples/qa.schema.json").read_text())
ROUNDS = 3


def main() -> None:
    settings = EngineSettings(model="HuggingFaceTB/SmolLM2-135M-Instruct")
    bodies = WORKLOADS["dataset"].bodies()
    response_format = {"type": "json_schema", "json_schema": {"schema": SCHEMA}}
    structured = [{**body, "ignore_eos": False, "response_format": response_format} for body in bodies]
    usages = generate(load_engine(settings), structured)
    free = [{**body, "max_tokens": usage.completion_tokens} for body, usage in zip(bodies, usages, strict=True)]
    rounds = [(tokens_per_s(settings, free), tokens_per_s(settings, structured)) for _ in range(ROUNDS)]
    free_per_s, structured_per_s = map(statistics.median, zip(*rounds, strict=True))
    print(f"free {free_per_s:.0f}, structured {structured_per_s:.0f} tokens/s: {structured_per_s / free_per_s:.0%}")


if __name__ == "__main__":
    main()
