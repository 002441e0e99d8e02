"""Runs workloads on an engine in this process, with no HTTP, queue or database.

Settings come from PROMPTMILL_* variables.

    python -m benchmarks.speed.bare_engine dataset distinct single
"""

import argparse
import time
from datetime import UTC, datetime

from promptmill.cli.bench.workloads import WARM_UP, WORKLOADS, Body
from promptmill.core.engine_settings import EngineSettings
from promptmill.core.outcomes import Usage
from promptmill.core.requests import JobRequest
from promptmill.worker.engine.engine import LanguageEngine
from promptmill.worker.engine.interface import Finished, Task
from promptmill.worker.engine.loading import load_engine


def generate(engine: LanguageEngine, bodies: list[Body]) -> list[Usage]:
    for row, body in enumerate(bodies):
        engine.add(engine.prepare(Task(str(row), JobRequest(**body), body.get("seed", 0), datetime.now(UTC))))
    usages = {}
    while engine.has_work:
        usages |= {event.job_id: event.outcome.usage for event in engine.step() if isinstance(event, Finished)}
    return [usages[str(row)] for row in range(len(bodies))]


def tokens_per_s(settings: EngineSettings, bodies: list[Body], one_at_a_time: bool = False) -> float:
    """Each measurement gets a new engine, so that it finds nothing of an earlier one in the prefix cache."""
    engine = load_engine(settings)
    generate(engine, [WARM_UP])
    started = time.perf_counter()
    groups = [[body] for body in bodies] if one_at_a_time else [bodies]
    tokens = sum(usage.completion_tokens for group in groups for usage in generate(engine, group))
    return tokens / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    for name in parser.parse_args().workloads:
        workload = WORKLOADS[name]
        print(f"{name}: {tokens_per_s(EngineSettings(), workload.bodies(), workload.one_at_a_time):.0f} tokens/s")


if __name__ == "__main__":
    main()
