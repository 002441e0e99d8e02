"""What each release is asked to do for its sample. Tests repeat the commands, so never change an input or a command."""

import json
from typing import NamedTuple

from tests.harness.service import SMALL

MODEL = "tiny-llama"
ROWS = 12
SETTINGS = {"model": MODEL, "data_dir": "data", "kernel": "plain", **SMALL}
JOB = {"prompt": "héllo", "max_tokens": 4, "ignore_eos": True, "seed": 1}


def _lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def _asking(row):
    return [{"role": "user", "content": f"Row {row}"}]


def _openai(bodies):
    envelope = {"method": "POST", "url": "/v1/chat/completions"}
    return _lines({"custom_id": f"row-{row}", **envelope, "body": body} for row, body in enumerate(bodies))


_SHORT = {"max_tokens": 6, "ignore_eos": True}
_TELL = {"template": "Tell of {{ topic }}.", **_SHORT}
_WORDS = [f"w{number}" for number in range(40)]
_LABELS = {"template": "{{ topic }} is", "labels": ["red", "blue", "green"]}
_PAIR = {"word": {"enum": _WORDS}, "sure": {"type": "boolean"}}
_SCHEMA = {"type": "object", "properties": _PAIR, "required": list(_PAIR), "additionalProperties": False}
_TOO_LONG = "long " * 600
_ODD_BODIES = {1: {"n": 2}, 2: {"logprobs": True, "top_logprobs": 1}, 3: {"temperature": -1}}


def _generate(into, prompt, **fields):
    return {"generate": {"into": into, "prompt": prompt, **fields}}


_CHECKED = {
    "defaults": {"max_tokens": 6},
    "steps": [
        _generate("word", "A word for {{ topic }}", choices=_WORDS, must_match="[0-3]$", attempts=3),
        {"keep": "topic != 'Topic 1'"},
        _generate("story", "Of {{ topic }} and {{ word }}"),
    ],
}

INPUTS = {
    "topics.csv": "topic,note\n" + "".join(f"Topic {row},né {row}\n" for row in range(ROWS)),
    "known.csv": "topic,colour\n"
    + "".join(f"Topic {row},{['red', 'Blue', '', 'green', 'blue', 'mauve'][row % 6]}\n" for row in range(2 * ROWS)),
    "settings.csv": "topic,n,temperature,system,output\n"
    + "".join(f"Topic {row},{row % 3 + 1},{row % 2 or ''},{'Be brief.' * (row % 2)},=A{row}\n" for row in range(ROWS)),
    "lengths.csv": "topic,max_tokens\n" + "".join(f"Topic {row},{200 if row % 3 else 2}\n" for row in range(ROWS)),
    "twins.csv": "topic\n" + "".join(f"Topic {row // 2}\n" for row in range(ROWS)),
    "flawed.jsonl": '{"topic": "Cut sh\n{"other": 1}\n'
    + _lines({"topic": _TOO_LONG if row == 2 else f"Topic {row}", "tags": [row, None]} for row in range(ROWS)),
    "talks.jsonl": _lines(
        {"topic": f"Topic {row}", "messages": _asking(row) + [{"role": "assistant", "content": "So"}] * (row % 2)}
        for row in range(ROWS)
    ),
    "batch.jsonl": _openai({"messages": _asking(row)} for row in range(ROWS)),
    "odd-batch.jsonl": _openai({"messages": _asking(row), **_SHORT, **_ODD_BODIES.get(row, {})} for row in range(ROWS)),
    "checked.yaml": json.dumps(_CHECKED),
}


class Batch(NamedTuple):
    input: str | None
    request: dict
    jobs_before_kill: int | None = 5  # None if it is only stored as finished
    since: str = "0.1.0"


def _dataset(name, jobs_before_kill=5, since="0.1.0", **fields):
    return Batch(name, {"dataset": {"seed": 7, **fields}}, jobs_before_kill, since)


def _recipe(name, jobs_before_kill, **fields):
    return Batch(name, {"recipe": {"defaults": {"max_tokens": 6}, **fields}}, jobs_before_kill, "0.2.0")


BATCHES = {
    "openai": Batch("odd-batch.jsonl", {"endpoint": "/v1/chat/completions", "model": MODEL}),
    "template": _dataset("topics.csv", **_TELL, system="Be brief."),
    "raw": _dataset("topics.csv", None, prompt_column="topic", raw=True, logprobs=1, limit=3, max_tokens=2),
    "schema": _dataset(
        "topics.csv",
        template="{{ topic }}",
        response_format={"type": "json_schema", "json_schema": {"name": "pair", "schema": _SCHEMA}},
        max_tokens=40,
    ),
    "samples": _dataset("topics.csv", 7, **_TELL, samples=3, limit=6),
    "row-settings": _dataset("settings.csv", 7, **_TELL),
    "equal-rows": _dataset("twins.csv", **_TELL),
    "checks": _dataset("topics.csv", template="{{ topic }}", choices=_WORDS, must_match=["[0-5]$"]),
    "target": _dataset("topics.csv", 14, template="{{ topic }}", regex="[a-z]{2}", must_match=["^[a-m]"], target=ROWS),
    "missed-target": _dataset("topics.csv", None, template="{{ topic }}", choices=["a", "b"], target=3, max_attempts=9),
    "conversations": _dataset("talks.jsonl", **_SHORT),
    "bad-lines": _dataset("flawed.jsonl", **_TELL, skip_invalid=True),
    "refused": _dataset("flawed.jsonl", None, **_TELL),
    "continued": _dataset("talks.jsonl", None, "0.2.0", **_SHORT, replace_final_message=True),
    "labels": _dataset("topics.csv", since="0.2.0", **_LABELS),
    "calibrated": _dataset("known.csv", 9, "0.2.0", **_LABELS, gold="colour", calibrate=True),
    "scale": _dataset("topics.csv", None, "0.2.0", template="Rate {{ topic }}", scale="1-5"),
    "recipe": _recipe("topics.csv", 22, **_CHECKED),
    "recipe-pick": _recipe(
        "topics.csv",
        4 * ROWS + 5,
        steps=[
            _generate("answer", "Tell of {{ topic }}", samples=2),
            {"decide": {"into": "good", "prompt": "Is {{ answer }} good for {{ topic }}?"}},
            {"pick": {"group": ["topic"], "by": "good"}},
            _generate("title", "A title for {{ topic }}: {{ answer }}"),
        ],
    ),
    "recipe-target": _recipe(
        "topics.csv",
        14,
        steps=[_generate("word", "Name a {{ topic }}", regex="[a-z]"), {"distinct": {"column": "word"}}],
        target=ROWS,
    ),
    "recipe-sample": _recipe(
        None,
        5,
        steps=[
            {"sample": {"rows": ROWS, "columns": {"number": {"min": 1, "max": 10**6}}}},
            _generate("answer", "Count to {{ number }}"),
        ],
        output={"messages": [{"user": "Count to {{ number }}"}, {"assistant": "{{ answer }}"}], "columns": ["number"]},
    ),
    "compare": Batch(
        "known.csv",
        {"compare": {"a": _LABELS, "b": {"template": "The colour of {{ topic }}:"}, "gold": "colour", "rows": ROWS}},
        11,
        "0.2.0",
    ),
}
CANCELLED = _dataset("lengths.csv", template="Tell of {{ topic }}.", ignore_eos=True)


class Run(NamedTuple):
    arguments: list[str]
    jobs_before_kill: int | None = None  # None if it finishes
    since: str = "0.1.0"


_FLAGS = ["--max-tokens", "6", "--ignore-eos", "-o", "out.jsonl"]
_PLAIN = ["run", "topics.csv", "--template", "Tell of {{ topic }}.", "--system", "Be brief.", *_FLAGS]
_TARGET = ["--target", str(ROWS), "--near-duplicates", "0.9", "--regex", "[a-z]{2}", "-o", "out.jsonl"]
_CALIBRATED = ["--labels", "red,blue,green", "--gold", "colour", "--calibrate", "-o", "out.csv"]
_RECIPE = ["run", "topics.csv", "--recipe", "checked.yaml", "-o", "out.jsonl"]
RUNS = {
    "dataset": Run([*_PLAIN, "--seed", "7"], 5),
    "target": Run(["run", "topics.csv", "--prompt-column", "topic", *_TARGET], 5),
    "openai": Run(["run", "batch.jsonl", *_FLAGS, "--seed", "7"], 5),
    "recipe": Run([*_RECIPE, "--seed", "7"], 22, "0.2.0"),
    "finished-dataset": Run(_PLAIN),
    "finished-labels": Run(["run", "known.csv", "--template", "{{ topic }} is", *_CALIBRATED], since="0.2.0"),
    "finished-recipe": Run(_RECIPE, since="0.2.0"),
}


def write_inputs(folder):
    for name, text in INPUTS.items():
        (folder / name).write_text(text)
