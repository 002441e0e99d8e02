"""`run --dry-run`: real answers to the first rows, token counts, and a forecast."""

import math
import random
import textwrap
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, count, islice, takewhile
from typing import Any

from promptmill.cli.forecast import TrialRow, Work, forecast
from promptmill.cli.inputs import Input, InputRow
from promptmill.cli.messages import INCOMPLETE, NoService, counted, duration, note, print_json
from promptmill.cli.progress import display, idle_text, tell_notices, workers_for
from promptmill.cli.prompt_lengths import Lengths, load_encoder
from promptmill.cli.reports import print_lines
from promptmill.cli.trial import Trial, run_trial
from promptmill.client.connection import Client, Object
from promptmill.jobs.core.requests import JobRequest
from promptmill.jobs.core.settings import Settings
from promptmill.jobs.datasets.checks import ACCEPTED, Judge
from promptmill.jobs.datasets.spec import DatasetSpec
from promptmill.models.errors import ModelError

_SHOWN_ROWS = 3
_SHOWN_CHARS = 1500
_SAMPLE_ROWS = 4000


def rehearse(client: Client, checked: Input, settings: Settings, as_json: bool) -> int:
    """Returns the exit code."""
    workers = _wait_for_workers(client, settings)
    context_tokens = min(worker["context_tokens"] for worker in workers)
    lengths, sample = _survey(checked, settings, context_tokens)
    report: Object = {
        "rows": checked.summary.rows,
        "answers": checked.spec.target or checked.summary.requests,
        "prompt_tokens": lengths.tokens if lengths else None,
        "longest_prompt_tokens": lengths.longest if lengths else None,
        "context_tokens": context_tokens,
        "refused_lines": list(lengths.refused_lines) if lengths else None,
        "examples": [],
        "forecast": None,
    }
    if sample:
        requests = _with_repeats(sample, checked.spec)
        trial = run_trial(client, requests, settings.model, sum(worker["max_batch"] for worker in workers))
        report["examples"] = [_example(row, trial.rows[index]) for index, row in enumerate(sample[:_SHOWN_ROWS])]
        report["forecast"] = _forecast(checked, lengths, len(sample), requests, trial)
    print_json(report) if as_json else print_lines(_described(report))
    if lengths:
        lengths.tell_refusals()
    has_errors = report["refused_lines"] or any(example["error"] for example in report["examples"])
    return INCOMPLETE if has_errors else 0


def _wait_for_workers(client: Client, settings: Settings) -> list[Object]:
    with display() as show:
        while client.is_starting():
            show(0, 0, idle_text(client))
            time.sleep(0.05)
    if not (workers := workers_for(client, settings.model)):
        raise NoService(f"No worker at {client.url} serves {settings.model}, so there is nothing to time.")
    tell_notices(workers)
    return workers


def _survey(checked: Input, settings: Settings, context_tokens: int) -> tuple[Lengths | None, list[InputRow]]:
    """The sample is the first rows that fit, then a fair draw from the others in random order."""
    try:
        encoder = replace(load_encoder(settings), context_tokens=context_tokens)
    except ModelError as error:
        note(f"The service's tokenizer is not at hand here, so prompts are measured in the sample only. {error}")
        encoder = None
    lengths, chance = Lengths(), random.Random(0)
    rows = (row for row in checked.rows() if encoder is None or lengths.add(encoder, row))
    first, drawn = list(islice(rows, _SHOWN_ROWS)), list(islice(rows, _SAMPLE_ROWS))
    with display() as show:
        for seen, row in enumerate(rows, _SAMPLE_ROWS + 1):
            if (place := chance.randrange(seen)) < _SAMPLE_ROWS:
                drawn[place] = row
            if seen % 1000 == 0:
                show(seen, checked.summary.rows, "counting tokens")
    chance.shuffle(drawn)
    return lengths if encoder else None, first + drawn


def _with_repeats(sample: list[InputRow], spec: DatasetSpec) -> list[JobRequest]:
    """Every row once before any twice, and not many more than the run itself will need."""

    def in_round(number: int) -> list[JobRequest]:
        rows = [row for row in sample if spec.target or number < row.answers]
        return [row.request.model_copy(update={"seed": None}) if number else row.request for row in rows]

    rounds = takewhile(bool, map(in_round, count()))
    most = min(_SAMPLE_ROWS, 2 * spec.target + _SHOWN_ROWS) if spec.target else _SAMPLE_ROWS
    return list(islice(chain.from_iterable(rounds), most))


def _example(row: InputRow, job: Object) -> Object:
    choice = job["choices"][0] if job["choices"] else {}
    return {
        "line": row.line,
        "request": row.request.model_dump(exclude_unset=True),
        "output": choice.get("text"),
        "finish_reason": choice.get("finish_reason"),
        "error": job["error"] if job["status"] == "failed" else None,
    }


def _forecast(
    checked: Input, lengths: Lengths | None, distinct: int, requests: list[JobRequest], trial: Trial
) -> Object | None:
    spec = checked.spec
    rows = _trial_rows(trial, requests, distinct)
    if not rows:
        return None
    prompts, answers = (lengths.rows, lengths.answers) if lengths else (checked.summary.rows, checked.summary.requests)
    tokens_per_prompt = lengths.tokens / prompts if lengths else sum(row.prompt_tokens for row in rows) / len(rows)
    verdicts = _verdicts(spec, requests, trial) if spec.selects else Counter()
    if spec.target:
        needed = spec.target * verdicts.total() / verdicts[ACCEPTED] if verdicts[ACCEPTED] else math.inf
        answers = math.ceil(min(spec.attempts_allowed, needed))
        prompts = min(prompts, math.ceil(answers / spec.samples))
    expected = forecast(rows, Work(answers, prompts, tokens_per_prompt))
    return {
        "answers": answers,
        "generated_tokens": expected.generated_tokens,
        "seconds": round(expected.seconds, 1),
        "is_rough": trial.is_rough,
        "sample_rows": len(rows),
        "sample_s": round(max(row.ended_s for row in rows), 1),
        "sample_verdicts": dict(verdicts.most_common()),
    }


def _trial_rows(trial: Trial, requests: list[JobRequest], distinct: int) -> list[TrialRow]:
    ran = {index: job for index, job in trial.rows.items() if job["usage"] and job["usage"]["completion_tokens"]}
    began_at = min((job["started_at"] for job in ran.values()), default=0)
    return [
        TrialRow(
            job["usage"]["prompt_tokens"],
            job["usage"]["cached_tokens"],
            job["usage"]["completion_tokens"],
            requests[index].max_tokens or job["usage"]["completion_tokens"],
            was_stopped=job["status"] == "cancelled",
            is_repeat=index >= distinct,
            first_token_s=job["finished_at"] - job["timings"]["decode_s"] - began_at,
            ended_s=job["finished_at"] - began_at,
        )
        for index, job in ran.items()
    ]


def _verdicts(spec: DatasetSpec, requests: list[JobRequest], trial: Trial) -> Counter[str]:
    """Only up to the first row that was stopped: after it, the finished ones are the short ones."""
    judge, verdicts = Judge(spec), Counter[str]()
    for index, request in enumerate(requests):
        job = trial.rows.get(index)
        if job is None or job["status"] == "cancelled":
            break
        choice = job["choices"][0] if job["status"] == "completed" else None
        verdicts[judge.verdict(request, choice["text"], choice["finish_reason"]) if choice else "failed"] += 1
    return verdicts


def _described(report: Object) -> Iterator[str]:
    for example in report["examples"]:
        request = example["request"]
        yield f"Line {example['line']}"
        for message in request.get("messages") or [{"role": "prompt", "content": request["prompt"]}]:
            yield _labelled(message["role"], message["content"])
        if example["error"]:
            yield _labelled("error", example["error"]["message"])
        else:
            yield _labelled(
                "answer", (example["output"] or "") + ("" if example["finish_reason"] == "stop" else " [cut off]")
            )
        yield ""
    yield f"{counted(report['rows'], 'row')} checked."
    if report["prompt_tokens"]:
        longest = f"the longest has {report['longest_prompt_tokens']:,}, in a context of {report['context_tokens']:,}"
        yield f"The prompts have {counted(report['prompt_tokens'], 'token')}; {longest}."
    if expected := report["forecast"]:
        if verdicts := expected["sample_verdicts"]:
            yield "In the sample: " + ", ".join(f"{rows:,} {verdict}" for verdict, rows in verdicts.items()) + "."
        work = f"{counted(expected['answers'], 'answer')} and about {counted(expected['generated_tokens'], 'token')}"
        basis = f"from {counted(expected['sample_rows'], 'row')} timed for {duration(expected['sample_s'])}"
        roughly = "very roughly" if expected["is_rough"] else "about"
        yield f"Forecast: {roughly} {duration(expected['seconds'])} for {work}, {basis}."
        if verdicts and ACCEPTED not in verdicts:
            yield "No answer in the sample passed, so the dataset may be empty. Relax the checks or raise --max-tokens."
        elif verdicts:
            yield "Duplicates grow more common as a dataset grows, so a large one may take more attempts."


def _labelled(label: str, content: Any) -> str:
    text = str(content)
    if len(text) > _SHOWN_CHARS:
        text = f"{text[:_SHOWN_CHARS]} [and {len(text) - _SHOWN_CHARS:,} more characters]"
    return f"  {label + ':':<11}{textwrap.indent(text, ' ' * 13).lstrip()}"
