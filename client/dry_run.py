"""A dry run: ordinary batches of a few rows, whose answers the run itself then finds in the cache."""

import json
import math
import random
import re
import secrets
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from io import BytesIO
from itertools import cycle, islice, takewhile
from pathlib import Path

from promptmill.client.connection import Client, Object, batch_path
from promptmill.client.errors import BadInput, PromptmillError
from promptmill.client.following import follow, stop_notice, tell_of_thinking, wait_for_workers, wait_until_started
from promptmill.client.inputs.lengths import Lengths, load_encoder
from promptmill.client.inputs.rows import Input, InputRow
from promptmill.client.providing import provide_model
from promptmill.client.recipes import RecipeInput
from promptmill.client.submission import submit_input
from promptmill.core.encoder_requests import DEFAULT_ENCODER
from promptmill.core.errors import SetupError
from promptmill.core.providers import provider_name_in
from promptmill.core.records import ACCEPTED
from promptmill.core.settings import Settings
from promptmill.files.records import column_key
from promptmill.files.writer import json_line
from promptmill.models.errors import ModelError
from promptmill.pipeline.checks import with_calls
from promptmill.pipeline.dataset import DatasetSpec
from promptmill.pipeline.dry_run import DRY_RUN_ROWS
from promptmill.pipeline.learning.certificate import sample_size
from promptmill.pipeline.spec import parse_recipe
from promptmill.pipeline.steps.decide import Decide
from promptmill.pipeline.steps.learning import Learn

_SHOWN_ROWS = 3
_MOST_ROWS = 4000
_WORTH_LEARNING_ROWS, _EMBEDDED_ROWS = 5000, 1000
_PER_EMBEDDING = 1.25  # reading, labelling and writing a row add this to the encoder's time
_AIM_S, _ENOUGH_S = 30, 15  # of a timed batch


def try_recipe(client: Client, checked: Input, model: str) -> Object:
    """Its recipe has `dry_run`, so the service draws the rows and makes the forecast."""
    with _tried(client, checked, model) as path:
        manifest = client.get(f"{path}/manifest")
        if stop := stop_notice(manifest):
            raise BadInput(stop)
        examples = {
            "examples": _first_rows(client, path, "dataset"),
            "rejected_examples": _first_rows(client, path, "rejected"),
        }
    report: Object = examples | {
        name: manifest.get(name) for name in ("steps", "errors", "labels", "forecast", "tests_by_step")
    }
    recipe = checked.as_recipe()
    first, *others = (named.step for named in recipe.named_steps)
    if isinstance(first, Decide) and first.learn and report["forecast"] and not any(own.has_cells for own in others):
        # What was tried is the other way, in which every row goes to the model.
        asking_s, report["labels"] = report["forecast"]["seconds"] if first.has_prompt else None, None
        if found := _try_learning(client, checked, model, first.learn, recipe.encoder, asking_s):
            report["learning"] = found | {"is_asked_for": True}
    return report


def _try_learning(
    client: Client, checked: Input, model: str, learn: Learn, encoder: str | None, asking_s: float | None
) -> Object | None:
    """Times the encoder on random rows. `asking_s` is the model's time for them all."""
    recipe, summary = checked.as_recipe(), checked.summary
    step = {"text": learn.text, "into": "promptmill: vector", "model": learn.model or encoder, "keep_failed": True}
    given = {"steps": [{"embed": step}], "draw": _EMBEDDED_ROWS, "input": recipe.as_given().get("input")}
    # Other rows each time, as the cache has those of an earlier trial.
    trial = parse_recipe(given | {"seed": secrets.randbits(32)})
    try:
        with _tried(client, RecipeInput(checked.path, DatasetSpec(), summary, recipe=trial), model) as path:
            manifest = client.get(f"{path}/manifest")
    except BadInput as error:
        client.reporter.note(f"Learning was not timed. {error}")
        return None
    rows = min(summary.rows, recipe.draw or summary.rows)
    asked = (0 if learn.learner else learn.rows_to_ask) + (sample_size(learn.agreement) if learn.agreement else 0)
    asked = min(rows, asked) if asking_s else 0
    embedding_s = manifest["timings"]["generating_s"] * rows / max(1, manifest["counts"]["rows"])
    return {
        "text": learn.text,
        "rows": rows,
        "asked_rows": asked,
        "seconds": round(_PER_EMBEDDING * embedding_s + (asking_s or 0) * asked / rows, 1),
        "asking_s": asking_s,
        "has_certificate": bool(learn.agreement),
    }


def _try_learning_instead(
    client: Client, checked: Input, settings: Settings, sample: list[InputRow], asking_s: float
) -> Object | None:
    """From the longest of the columns that the prompt shows."""
    shown = set(map(column_key, checked.as_recipe().columns_read(optional=True) or checked.summary.columns))
    chars = Counter[str]()
    for row in sample:
        chars.update({n: len(cell) for n, cell in row.fields.items() if column_key(n) in shown and type(cell) is str})
    if not chars:
        return None
    encoder = DEFAULT_ENCODER if client.is_private else None
    if encoder:
        try:
            provide_model(settings.for_model(encoder), client.reporter)
        except (ModelError, SetupError) as error:
            client.reporter.note(f"Learning was not timed. {error}")
            return None
        client.serve([encoder])
        wait_until_started(client)
    found = _try_learning(client, checked, settings.model, Learn(text=chars.most_common(1)[0][0]), encoder, asking_s)
    return found and found | {"is_asked_for": False}


def try_rows(client: Client, checked: Input, settings: Settings) -> tuple[Object, Lengths | None]:
    """For one request a row. Gives the report, and the prompts' lengths if the tokenizer is at hand."""
    # A service may start a hosted model's worker only for the first job.
    is_hosted = bool(settings.provider_of(settings.model) if client.is_private else provider_name_in(settings.model))
    workers = [] if is_hosted else wait_for_workers(client, settings.model)
    if checked.leaves_thinking_open:
        tell_of_thinking(client, workers)
    context_tokens = min((worker["context_tokens"] for worker in workers), default=0)
    lengths, sample = _survey(client, checked, None if is_hosted else settings, context_tokens)
    report: Object = {
        "rows": checked.summary.rows,
        "answers": checked.spec.target or checked.summary.requests,
        "prompt_tokens": lengths.tokens if lengths else None,
        "longest_prompt_tokens": lengths.longest if lengths else None,
        "context_tokens": context_tokens or None,
        "refused_lines": list(lengths.refused_lines) if lengths else None,
        **{"examples": [], "labels": None, "forecast": None},
    }
    answers = lengths.answers if lengths else checked.summary.requests
    most_rows = min(DRY_RUN_ROWS if is_hosted else _MOST_ROWS, checked.most_trial_rows(len(sample), answers))
    rows, slots = min(DRY_RUN_ROWS, most_rows) * bool(sample), sum(worker["max_batch"] for worker in workers)
    while rows:
        tried = list(islice(cycle(sample), rows))
        with tempfile.NamedTemporaryFile(suffix=".jsonl") as file:
            file.writelines(json_line(row.fields) for row in tried)
            file.flush()
            with _tried(client, checked.trial(Path(file.name), rows), settings.model) as path:
                manifest, jobs = client.get(f"{path}/manifest"), _first_jobs(client, path, checked, tried)
        report["examples"] = [_example(row, job) for row, job in zip(sample, jobs, strict=False)]
        report["labels"] = _with_input_lines(manifest["labels"], tried)
        sampled = manifest["counts"]["rows"] if manifest["steps"] else sum(row.answers for row in tried)
        is_rough = is_hosted or rows < min(slots, most_rows)
        report["forecast"] = _forecast(checked, answers, manifest, sampled, is_rough)
        seconds = manifest["timings"]["generating_s"]
        more_rows = min(most_rows, math.floor(rows * (_AIM_S / seconds if seconds else DRY_RUN_ROWS)))
        rows = more_rows if seconds < _ENOUGH_S and more_rows > rows and manifest["counts"]["completed"] else 0
    if checked.spec.label_list and checked.summary.rows >= _WORTH_LEARNING_ROWS and report["forecast"]:
        report["learning"] = _try_learning_instead(client, checked, settings, sample, report["forecast"]["seconds"])
    return report, lengths


@contextmanager
def _tried(client: Client, checked: Input, model: str) -> Iterator[str]:
    """Gives the path of the ended batch. Only its cells are left on the service."""
    batch = submit_input(client, checked, model, secrets.token_hex(16))
    try:
        yield batch_path(follow(client, batch, functions=checked.functions)["id"])
    finally:
        with suppress(PromptmillError):
            client.delete(batch_path(batch["id"]))
            if checked.is_sample:
                client.delete(f"/v1/files/{batch['input_file_id']}")


def _first_rows(client: Client, path: str, kind: str) -> list[Object]:
    client.download(f"{path}/export", lines := BytesIO(), rows=kind)
    lines.seek(0)
    return list(map(json.loads, islice(lines, _SHOWN_ROWS)))


def _first_jobs(client: Client, path: str, checked: Input, tried: list[InputRow]) -> list[Object]:
    by_name = {job["custom_id"]: job for _, jobs in client.ended_rows(path, 0) for job in jobs}
    names = (checked.job_name(row, line) for line, row in enumerate(tried[:_SHOWN_ROWS], 1))
    return [by_name[name] for name in takewhile(by_name.__contains__, names)]


def _survey(
    client: Client, checked: Input, settings: Settings | None, context_tokens: int
) -> tuple[Lengths | None, list[InputRow]]:
    """The sample is the first rows that fit, then a fair draw from the others in random order.

    Without `settings` no tokens are counted.
    """
    try:
        encoder = replace(load_encoder(settings), context_tokens=context_tokens) if settings else None
    except ModelError as error:
        client.reporter.note(f"The service's tokenizer is not at hand, so only the sample is measured. {error}")
        encoder = None
    lengths, chance = Lengths(), random.Random(0)
    rows = (row for row in checked.rows() if encoder is None or lengths.add(encoder, row))
    first, drawn = list(islice(rows, _SHOWN_ROWS)), list(islice(rows, _MOST_ROWS))
    with client.reporter.progress() as show:
        for seen, row in enumerate(rows, _MOST_ROWS + 1):
            if (place := chance.randrange(seen)) < _MOST_ROWS:
                drawn[place] = row
            if seen % 1000 == 0:
                show(seen, checked.summary.rows, "counting tokens")
    chance.shuffle(drawn)
    return lengths if encoder else None, first + drawn


def _example(row: InputRow, job: Object) -> Object:
    choice, decision = job["choices"][0] if job["choices"] else {}, job["decision"] or {}
    return {
        "line": row.line,
        "request": row.request.model_dump(exclude_unset=True) | {"seed": job["seed"]},
        "reasoning": choice.get("reasoning"),
        "output": with_calls(choice["text"], choice.get("tool_calls")) if choice else None,
        "finish_reason": choice.get("finish_reason"),
        "error": job["error"] if job["status"] == "failed" else None,
        **{name: decision[name] for name in ("output", "confidence", "label_mass") if decision},
        **{f"p_{label}": share for label, share in decision.get("probabilities", {}).items()},
    }


def _with_input_lines(labels: Object | None, tried: list[InputRow]) -> Object | None:
    if labels and (gold := labels["gold"]):
        lines = gold["unmatched_lines"]
        gold["unmatched_lines"] = [
            re.sub(r"\d+", lambda n: str(tried[int(n[0]) - 1].line), one, count=1) for one in lines
        ]
    return labels


def _forecast(checked: Input, answers: int, manifest: Object, sampled: int, is_rough: bool) -> Object | None:
    """The last rows of a trial do not fill the workers' batches, so it errs long."""
    spec, counts, seconds = checked.spec, manifest["counts"], manifest["timings"]["generating_s"]
    if not counts["completed"]:
        return None
    verdicts = {ACCEPTED: counts["accepted"], **manifest["rejected"]} if spec.selects else {}
    if spec.target:
        needed = spec.target * counts["rows"] / counts["accepted"] if counts["accepted"] else math.inf
        answers = math.ceil(min(spec.attempts_allowed, needed))
    timed = sampled - sum(step["reused"] for step in manifest["steps"])
    return {
        "answers": answers,
        "prompt_tokens": math.ceil(counts["prompt_tokens"] * answers / sampled),
        "generated_tokens": math.ceil(counts["completion_tokens"] * answers / sampled),
        "seconds": round(seconds * answers / timed, 1) if timed else 0.0,
        "is_rough": is_rough,
        "sample_rows": timed,
        "sample_s": round(seconds, 1),
        "sample_verdicts": {verdict: rows for verdict, rows in verdicts.items() if rows},
    }
