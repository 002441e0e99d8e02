"""What `run --dry-run` prints."""

import textwrap
from collections.abc import Iterator
from typing import Any

from promptmill.cli.messages import INCOMPLETE, TERMINAL, print_json
from promptmill.cli.reports.funnel import funnel_lines, step_table
from promptmill.cli.reports.labels import label_lines, trial_lines
from promptmill.cli.reports.learning import both_ways_lines
from promptmill.cli.reports.objects import print_lines
from promptmill.cli.wording import worded
from promptmill.client.connection import Object
from promptmill.client.inputs.lengths import Lengths
from promptmill.client.reporting import counted, duration
from promptmill.core.records import ACCEPTED
from promptmill.files.writer import cell_text

_SHOWN_CHARS = 1500


def show_rows_trial(report: Object, lengths: Lengths | None, as_json: bool) -> int:
    """Returns the exit code."""
    print_json(report) if as_json else print_lines(_rows_lines(report))
    if lengths:
        lengths.tell_refusals(TERMINAL)
    has_errors = report["refused_lines"] or any(example["error"] for example in report["examples"])
    return INCOMPLETE if has_errors else 0


def _rows_lines(report: Object) -> Iterator[str]:
    for example in report["examples"]:
        request = example["request"]
        yield f"Line {example['line']}"
        for message in request.get("messages") or [{"role": "prompt", "content": request["prompt"]}]:
            yield labelled(message["role"], message["content"])
        if example["reasoning"]:
            yield labelled("reasoning", example["reasoning"])
        if example["error"]:
            yield labelled("error", worded(example["error"]["message"]))
        elif example.get("confidence"):
            sureness = f"confidence {example['confidence']:.0%}, label mass {example['label_mass']:.0%}"
            yield labelled("answer", f"{example['output']} ({sureness})")
        else:
            yield labelled(
                "answer",
                (example["output"] or "")
                + ("" if example["finish_reason"] in ("stop", "tool_calls") else " [cut off]"),
            )
        yield ""
    yield f"{counted(report['rows'], 'row')} checked."
    if report["prompt_tokens"]:
        longest = f"the longest has {report['longest_prompt_tokens']:,}, in a context of {report['context_tokens']:,}"
        yield f"The prompts have {counted(report['prompt_tokens'], 'token')}; {longest}."
    if report["labels"]:
        yield "In the sample:"
        yield from (f"  {worded(line)}" for line in label_lines(report["labels"]))
    if expected := report["forecast"]:
        if verdicts := expected["sample_verdicts"]:
            yield "In the sample: " + ", ".join(f"{rows:,} {verdict}" for verdict, rows in verdicts.items()) + "."
        tokens = f" and about {counted(expected['generated_tokens'], 'token')}" if expected["generated_tokens"] else ""
        work = counted(expected["answers"], "answer") + tokens
        basis = f"from {counted(expected['sample_rows'], 'row')} timed for {duration(expected['sample_s'])}"
        roughly = "very roughly" if expected["is_rough"] else "about"
        timed = f"{roughly} {duration(expected['seconds'])} for {work}, {basis}"
        yield f"Forecast: {timed if expected['sample_rows'] else f'{work}; the cache has all that were tried'}."
        if not report["prompt_tokens"] and expected["prompt_tokens"]:
            yield f"Their prompts have about {counted(expected['prompt_tokens'], 'token')}."
        if verdicts and ACCEPTED not in verdicts:
            yield "No answer in the sample passed, so the dataset may be empty. Relax the checks or raise --max-tokens."
        elif verdicts:
            yield "Duplicates grow more common as a dataset grows, so a large one may take more attempts."
    yield from both_ways_lines(report["learning"]) if report.get("learning") else ()


def show_recipe_trial(report: Object, as_json: bool) -> int:
    """Returns the exit code."""
    print_json(report) if as_json else print_lines(_recipe_lines(report))
    return INCOMPLETE if report["errors"] or not report["forecast"] else 0


def _recipe_lines(report: Object) -> Iterator[str]:
    for title, rows in (("Row", report["examples"]), ("Rejected row", report["rejected_examples"])):
        for number, row in enumerate(rows, 1):
            yield f"{title} {number}"
            for name, value in row.items():
                if (name, value) != ("detail", None):
                    yield labelled(name, cell_text(value))
            yield ""
    yield from funnel_lines(report["steps"])
    yield from trial_lines(report["tests_by_step"])
    for error in report["errors"]:
        yield f"{counted(error['rows'], 'row')} failed with {error['code']}, first at {error['first']}:"
        yield f"  {error['example']}"
    yield from map(worded, label_lines(report["labels"]) if report["labels"] else ())
    if not report["forecast"]:
        yield "No forecast: a step had no row of the trial left to pass on."
    if report.get("learning"):
        yield from both_ways_lines(report["learning"])
    elif expected := report["forecast"]:
        yield "\nThe whole, if the other rows go the same way:"
        titles = {"rows_in": "In", "rows_out": "Out", "cells": "Cells"}
        yield from step_table(
            expected["steps"], titles | {"prompt_tokens": "Tokens in", "generated_tokens": "Tokens out"}
        )
        work = f"{counted(expected['cells'], 'cell')} and {counted(expected['generated_tokens'], 'token')}"
        time = f", in up to {duration(expected['seconds'])}" if expected["seconds"] else ""
        yield f"Forecast: about {counted(expected['rows'], 'row')} from {work}{time}. Cached cells take no time."


def labelled(label: str, content: Any) -> str:
    text = str(content)
    if len(text) > _SHOWN_CHARS:
        text = f"{text[:_SHOWN_CHARS]} [and {len(text) - _SHOWN_CHARS:,} more characters]"
    return f"  {label + ': ':<11}{textwrap.indent(text, ' ' * 13).lstrip()}"
