"""A dry run: real answers to the first rows, token counts, and a forecast."""

import math
import random
from collections import Counter
from dataclasses import replace
from itertools import chain, count, islice, takewhile

from promptmill.client.connection import Client, Object
from promptmill.client.dry_run.forecast import TrialRow, Work, forecast
from promptmill.client.dry_run.trial import Sample, Trial, run_trial, sample_of
from promptmill.client.following import tell_of_thinking, wait_for_workers
from promptmill.client.inputs.lengths import Lengths, load_encoder
from promptmill.client.inputs.rows import Input, InputRow
from promptmill.core.records import ACCEPTED
from promptmill.core.requests import JobRequest
from promptmill.core.settings import Settings
from promptmill.models.errors import ModelError
from promptmill.pipeline.checks import Judge, with_calls
from promptmill.pipeline.dataset import DatasetSpec
from promptmill.pipeline.labels.labeller import Labeller, Weighed

_SHOWN_ROWS = 3
_SAMPLE_ROWS = 4000


def rehearse(client: Client, checked: Input, settings: Settings) -> tuple[Object, Lengths | None]:
    """The report, and the prompts' lengths if the tokenizer is at hand."""
    workers = wait_for_workers(client, settings.model)
    if checked.leaves_thinking_open:
        tell_of_thinking(client, workers)
    context_tokens = min(worker["context_tokens"] for worker in workers)
    lengths, sample = _survey(client, checked, settings, context_tokens)
    report: Object = {
        "rows": checked.summary.rows,
        "answers": checked.spec.target or checked.summary.requests,
        "prompt_tokens": lengths.tokens if lengths else None,
        "longest_prompt_tokens": lengths.longest if lengths else None,
        "context_tokens": context_tokens,
        "refused_lines": list(lengths.refused_lines) if lengths else None,
        "examples": [],
        "labels": None,
        "forecast": None,
    }
    if sample:
        requests = _with_repeats(sample, checked.spec)
        slots = sum(worker["max_batch"] for worker in workers)
        trial = run_trial(client, _as_batch(checked, sample, requests, settings.model), slots)
        report["examples"] = [_example(row, trial.rows[index]) for index, row in enumerate(sample[:_SHOWN_ROWS])]
        report["forecast"] = _forecast(checked, lengths, len(sample), requests, trial)
        if checked.spec.label_list:
            _add_labels(report, checked.spec, sample, trial)
    return report, lengths


def _as_batch(checked: Input, sample: list[InputRow], requests: list[JobRequest], model: str) -> Sample:
    if labels := checked.spec.label_list:
        return sample_of(requests, model, labels=labels, **checked.spec.sampling())
    if requests[0].questions:  # the lines of a batch file for /v1/decisions
        return Sample([row.fields for row in sample], checked.batch_fields(model))
    return sample_of(requests, model)


def _add_labels(report: Object, spec: DatasetSpec, sample: list[InputRow], trial: Trial) -> None:
    """As the whole run would report them, from the rows of the trial."""
    weights = {
        index: job["choices"][0]["label_logprobs"] for index, job in sorted(trial.rows.items()) if _is_decided(job)
    }
    rows = [Weighed(f"line {sample[index].line}", sample[index].fields, own) for index, own in weights.items()]
    labeller = Labeller(spec, lambda: rows)
    report["labels"] = labeller.report()
    for index, example in enumerate(report["examples"]):
        example |= labeller.columns(weights.get(index))


def _is_decided(job: Object) -> bool:
    return bool(job["status"] == "completed" and job["choices"][0].get("label_logprobs"))


def _survey(
    client: Client, checked: Input, settings: Settings, context_tokens: int
) -> tuple[Lengths | None, list[InputRow]]:
    """The sample is the first rows that fit, then a fair draw from the others in random order."""
    try:
        encoder = replace(load_encoder(settings), context_tokens=context_tokens)
    except ModelError as error:
        client.reporter.note(f"The service's tokenizer is not at hand, so only the sample is measured. {error}")
        encoder = None
    lengths, chance = Lengths(), random.Random(0)
    rows = (row for row in checked.rows() if encoder is None or lengths.add(encoder, row))
    first, drawn = list(islice(rows, _SHOWN_ROWS)), list(islice(rows, _SAMPLE_ROWS))
    with client.reporter.progress() as show:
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
        "reasoning": choice.get("reasoning"),
        "output": with_calls(choice["text"], choice.get("tool_calls")) if choice else None,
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
    only_weighs = requests[0].questions and not requests[0].asks_for_reasoning
    return {
        "answers": answers,
        "generated_tokens": 0 if only_weighs else expected.generated_tokens,
        "seconds": round(expected.seconds, 1),
        "is_rough": trial.is_rough,
        "sample_rows": len(rows),
        "sample_s": round(max(row.ended_s for row in rows), 1),
        "sample_verdicts": dict(verdicts.most_common()),
    }


def _trial_rows(trial: Trial, requests: list[JobRequest], distinct: int) -> list[TrialRow]:
    """A decision counts as one token, at its end."""
    tokens = {index: job["usage"] and job["usage"]["completion_tokens"] for index, job in trial.rows.items()}
    ran = {index: job for index, job in trial.rows.items() if tokens[index] or _is_decided(job)}
    began_at = min((job["started_at"] for job in ran.values()), default=0)
    return [
        TrialRow(
            job["usage"]["prompt_tokens"],
            job["usage"]["cached_tokens"],
            tokens[index] or 1,
            requests[index].max_tokens or tokens[index],
            was_stopped=job["status"] == "cancelled",
            is_repeat=index >= distinct,
            first_token_s=job["finished_at"] - (job["timings"]["decode_s"] if tokens[index] else 0) - began_at,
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
        calls = choice.get("tool_calls") if choice else None
        verdicts[judge.verdict(request, choice["text"], choice["finish_reason"], calls) if choice else "failed"] += 1
    return verdicts
