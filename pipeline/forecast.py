"""What a recipe's dry run says of the whole."""

import math
from typing import Any

from typing_extensions import TypedDict

from promptmill.pipeline.funnel import StepAccount
from promptmill.pipeline.rows import NOT_TRIED, TRIED

# What a prompt token costs, as a share of a generated one in a full batch. It only matters as far as the trial's mix
# of the two differs from the whole run's.
PROMPT_TOKEN_COST = 0.6


class RecipeForecast(TypedDict):
    rows: int
    cells: int
    prompt_tokens: int
    generated_tokens: int
    seconds: float | None  # rounded up to a tenth; None if every cell came from the cache
    steps: list[dict[str, Any]]


def forecast_of(accounts: list[StepAccount], target: int | None, generating_s: float) -> RecipeForecast | None:
    """None if the trial left rows out and a step got none. Few rows do not fill a batch, so the time errs long."""
    steps: list[dict[str, Any]] = []
    scale, timed_work = 1.0, 0.0  # how many rows each one that is still going stands for
    for step in accounts:
        untried, cells = step["rejected"].get(NOT_TRIED, 0), step["generated"] + step["reused"]
        tried = step["rows_out"] + sum(step["rejected"].values()) - untried
        if scale > 1 and not step["rows_out"]:
            return None
        cell_scale = scale * (1 + untried / (step["remarks"].get(TRIED, 0) or 1))
        work = step["completion_tokens"] + PROMPT_TOKEN_COST * step["prompt_tokens"]
        timed_work += work * step["generated"] / (cells or 1)
        rows_in, scale = step["rows_in"] * scale, scale * (1 + untried / (tried or 1))
        per_cell = {"cells": cells, "generated_tokens": step["completion_tokens"], "work": work}
        per_cell["prompt_tokens"] = step["prompt_tokens"]
        amounts = {"rows_in": rows_in, "rows_out": step["rows_out"] * scale}
        steps.append({"name": step["name"]} | amounts | {name: value * cell_scale for name, value in per_cell.items()})
    rows = steps[-1]["rows_out"]
    rounds = target / rows if target and rows else 1
    work = rounds * sum(step.pop("work") for step in steps)
    steps = [{name: value if name == "name" else round(value * rounds) for name, value in s.items()} for s in steps]
    return {
        "rows": steps[-1]["rows_out"],
        "cells": sum(step["cells"] for step in steps),
        "prompt_tokens": sum(step["prompt_tokens"] for step in steps),
        "generated_tokens": sum(step["generated_tokens"] for step in steps),
        "seconds": math.ceil(10 * generating_s * work / timed_work) / 10 if timed_work else None,
        "steps": steps,
    }
