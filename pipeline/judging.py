"""A comparison's judge: steps that show it each pair in both orders, and what its choices prove."""

import json
from typing import Any, Literal

from promptmill.pipeline.conversations import ALPACA_COLUMNS
from promptmill.pipeline.dataset import DatasetSpec
from promptmill.pipeline.prompts import OTHER_COLUMNS, USUAL_COLUMNS

WINNER = "judged_winner"
JUDGED_COLUMNS = ("judged_a_first", "judged_b_first", WINNER)
Winner = Literal["A", "B", "tie", "same"]  # in a tie, the judge chose the same position in both orders

_QUESTION = "Which answer does the task better? Reply with one word: first or second."


def task_of(a: DatasetSpec, b: DatasetSpec) -> str:
    """A template. Both wordings come in an order of their own, so that neither side has the advantage."""
    system = f"{a.system}\n\n" if a.system and a.system == b.system else ""
    return system + "\n\nOr, in other words:\n".join(sorted({_wording(a), _wording(b)}))


def judge_steps(model: str, task: str, a: str, b: str) -> list[dict[str, Any]]:
    """`a` and `b` are the answers' columns. One that failed or is empty loses unseen."""
    a_first, b_first, _ = JUDGED_COLUMNS
    has_a, has_b = (f"({side} is not none and {side} | string | trim | length > 0)" for side in (a, b))
    differ = f"({a} | tojson != {b} | tojson)"
    shared = {"model": model, "labels": ["first", "second"], "context": f"Task:\n{task}", "keep_failed": True}
    shared["when"] = f"{has_a} and {has_b} and {differ}"
    chose = f'({a_first} | default("")) ~ "," ~ ({b_first} | default(""))'
    winners = [
        ("same", f"not ({has_a} or {has_b})"),
        ("A", f'not {has_b} or {chose} == "first,second"'),
        ("B", f'not {has_a} or {chose} == "second,first"'),
        ("same", f"not {differ}"),
        ("tie", f'{chose} in ["first,first", "second,second"]'),
    ]
    winner = " else ".join(f'"{name}" if {condition}' for name, condition in winners)
    return [
        {"decide": {"into": a_first, "prompt": _pair(a, b), **shared}},
        {"decide": {"into": b_first, "prompt": _pair(b, a), **shared}},
        {"set": {WINNER: f"{{{{ {winner} else none }}}}"}},
    ]


def _pair(first: str, second: str) -> str:
    return f"First answer:\n{{{{ {first} }}}}\n\nSecond answer:\n{{{{ {second} }}}}\n\n{_QUESTION}"


def _wording(spec: DatasetSpec) -> str:
    if spec.template:
        return spec.template
    if spec.prompt_column:
        return f"{{{{ row[{json.dumps(spec.prompt_column, ensure_ascii=False)}] }}}}"
    names = dict.fromkeys([*USUAL_COLUMNS, *OTHER_COLUMNS, *ALPACA_COLUMNS])
    return "".join(f'{{% if {name} | default("") %}}{{{{ {name} }}}}\n{{% endif %}}' for name in names)
