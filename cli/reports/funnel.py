"""A recipe's steps as a table."""

from collections.abc import Iterator

from promptmill.client.connection import Object
from promptmill.client.reporting import counted

_LOW_MASS = "The model seldom began its answer with a label. Name the labels, or ask for yes or no, in the prompt."
_EMPTY = {
    "empty_answer": "got an empty answer; `min_chars: 1` tries those again.",
    "long_text": "had a text too long for the encoder, which read it in windows.",
    "missing_value": "passed with an empty cell, as `when` met a missing value.",
    "empty_cell": "had an empty cell in the prompt; a `keep` step before it can leave those out.",
}


def funnel_lines(steps: list[Object]) -> Iterator[str]:
    yield from step_table(steps, {"rows_in": "In", "rows_out": "Out", "generated": "Generated", "reused": "Reused"})
    for step in steps:
        if 2 * step["remarks"].get("low_mass", 0) > step["rows_out"]:
            yield f"{step['name']}: {_LOW_MASS}"
        for remark, advice in _EMPTY.items():
            if rows := step["remarks"].get(remark):
                yield f"{step['name']}: {counted(rows, 'row')} {advice}"


def step_table(steps: list[Object], titles: dict[str, str]) -> Iterator[str]:
    width = max([4, *(len(step["name"]) for step in steps)])
    yield f"{'Step':<{width}}" + "".join(f"{title:>11}" for title in titles.values())
    for step in steps:
        notes = [
            f"{rows:,} {cause}"
            for kind in ("rejected", "failed", "remarks")
            for cause, rows in step.get(kind, {}).items()
        ]
        yield f"{step['name']:<{width}}{''.join(f'{step[name]:>11,}' for name in titles)}  {', '.join(notes)}".rstrip()
