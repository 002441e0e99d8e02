"""Compares a dataset with the rows that its manifest makes."""

import random
import secrets
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from promptmill.client.connection import Client
from promptmill.client.errors import BadInput
from promptmill.client.following import wait_until_started, workers_for
from promptmill.client.outputs import REJECTED
from promptmill.client.private import private_service
from promptmill.client.reporting import Reporter
from promptmill.client.verifying.claims import CannotCheck, Claims, Pin, find_claims
from promptmill.client.verifying.comparing import File, compared
from promptmill.client.verifying.findings import Difference, Findings
from promptmill.client.verifying.inputs import Given, Repeat, check_repeatable, repeat_of
from promptmill.client.verifying.remaking import OpenAIRemaker, RecipeRemaker, Remaker
from promptmill.client.verifying.rows import TOLERANCE, Form, Rows
from promptmill.client.verifying.sample import Sample
from promptmill.core.providers import HOSTED
from promptmill.core.settings import Settings
from promptmill.files.records import InputError, column_key, require_extra
from promptmill.pipeline.spec import Recipe
from promptmill.pipeline.steps.asking import Asking
from promptmill.pipeline.steps.decide import Decide
from promptmill.pipeline.survey import file_sha256

DEFAULT_ROWS = 32
_SEEDS = 10**6


def verify(
    dataset: Path, given: Given, settings: Settings, reporter: Reporter, rows: int | None, seed: int | None
) -> Findings:
    """`rows` is the size of the sample, or None for all. It writes only to a temporary folder and the cache folder."""
    findings, quiet = Findings(), reporter._replace(note=lambda text: None)
    settings = settings.replace(database_url=None, redis_url=None, cell_database=None)  # they would hold answers
    try:
        output, claims = find_claims(dataset)
        if not any(path.is_file() for path in claims.files(output).values()):
            raise BadInput(f"There is no file {next(iter(claims.files(output).values()))}.")
        with ExitStack() as stack:
            check_repeatable(claims)
            repeat = stack.enter_context(repeat_of(claims, output, given, settings, quiet))
            form = _form_of(claims, repeat)
            files = _read_files(claims, output, form, stack)
            findings.rows = sum(len(file.rows) for file in files.values())
            client = stack.enter_context(private_service(repeat.settings, None, quiet, needs_model=bool(repeat.pins)))
            caveats = _start_models(client, repeat.pins)
            folder = Path(stack.enter_context(TemporaryDirectory(prefix="promptmill-verify-")))
            kind = OpenAIRemaker if claims.is_openai else RecipeRemaker
            remaker = kind(client, repeat.checked, repeat.settings.model, claims, form, folder)
            check = _Check(remaker, claims, output, files, form, findings, reporter)
            check.run(rows, secrets.randbelow(_SEEDS) if seed is None else seed, repeat)
            if claims.is_openai and claims.seed is None:
                caveats.append("Its batch had no seed, so only a line's own seed repeats its answer.")
            findings.notes += caveats if findings.differences else []
    except CannotCheck as obstacle:
        findings.unchecked.append(str(obstacle))
    except OSError as error:
        raise BadInput(f"Cannot use {error.filename or 'the temporary folder'}: {error.strerror}.") from None
    return findings


def _form_of(claims: Claims, repeat: Repeat) -> Form:
    assert claims.export is not None
    export, fitted = claims.export, set[str]()
    try:
        require_extra(export.file_format)
    except InputError as error:
        raise BadInput(f"{error}.") from None
    for _, _, step in () if claims.is_openai else repeat.checked.as_recipe().running_steps:
        if isinstance(step, Decide) and (step.calibrate or step.learn or step.tests):
            shares = (name for name in step.further_columns() if name == "confidence" or name.startswith("p_"))
            fitted |= {*map(step.column, shares), *[step.into, step.column("guess")] * (step.kind != "labels")}
    has_replies = claims.is_openai and export.file_format in ("jsonl", "json")
    has_replies &= not (export.chat or export.schema_columns)
    return Form(export.file_format, set(map(column_key, fitted)), has_replies)


def _read_files(claims: Claims, output: Path, form: Form, stack: ExitStack) -> dict[str, File]:
    files = {}
    for (split, path), listed in zip(claims.files(output).items(), claims.outputs, strict=False):
        rows = stack.enter_context(closing(Rows(form.read(path) if path.is_file() else ())))
        files[split] = File(path, rows, not path.is_file() or file_sha256(path) != listed.sha256)
    return files


def _start_models(client: Client, pins: dict[str, Pin]) -> list[str]:
    """Returns what could make an honest row differ. Raises CannotCheck."""
    client.serve(pins)
    wait_until_started(client)
    caveats = []
    for model, pin in pins.items():
        if pin.precision == HOSTED:
            caveats.append(f"{model} is hosted, and may answer otherwise each time. So a difference proves nothing.")
            continue
        for worker in workers_for(client, model)[:1]:
            for name in ("commit", "precision", "tokenizer"):
                if worker[name] != getattr(pin, name):
                    advice = " See PROMPTMILL_TOKENIZER." * (name == "tokenizer")
                    found = f"{model} has the {name} {worker[name]} here, and {getattr(pin, name)} in the manifest."
                    raise CannotCheck(found + advice)
            if pin.precision == "fp32":
                caveats.append(f"{model} ran on torch, whose rounding varies. So a difference proves nothing.")
            if pin.context_tokens not in (None, worker["context_tokens"]):
                caveats.append(f"{model} had a context of {pin.context_tokens:,} tokens. See PROMPTMILL_KV_MEMORY.")
            for library, version in (pin.libraries or {}).items():
                if worker["libraries"].get(library, version) != version:
                    caveats.append(f"The rows were made with {library} {version}, and another may answer otherwise.")
    return list(dict.fromkeys(caveats))


@dataclass
class _Check:
    remaker: Remaker
    claims: Claims
    output: Path
    files: dict[str, File]
    form: Form
    findings: Findings
    reporter: Reporter

    def run(self, rows: int | None, seed: int, repeat: Repeat) -> None:
        findings, why_all = self.findings, self.remaker.why_all
        size = findings.rows if rows is None else rows
        if self.form.fitted:
            findings.notes.append(f"Fitted probabilities and scores may differ by {TOLERANCE}. All else is exact.")
        if repeat.obstacle:
            findings.unchecked.append(repeat.obstacle)
            if not why_all and (columns := self._answers_before_obstacle(repeat.checked.as_recipe())):
                self._check_sample(size, seed, columns)
                findings.notes.append(f"Only the steps before it were run, for the columns {', '.join(columns)}.")
            return
        if why_all and size < findings.rows:
            self.reporter.note(f"Every row is made again, as {why_all}.")
        if why_all or size >= findings.rows or not self._check_sample(size, seed):
            self._check_all()
        if not (findings.rows or findings.differences):
            findings.unchecked.append("It has no rows.")

    def _answers_before_obstacle(self, recipe: Recipe) -> list[str]:
        """The file's columns that come from the steps which can run. An error is worded by the file's format."""
        steps = [named.step for named in recipe.running_steps]
        first = next(at for at, step in enumerate(steps) if step.has_cells)
        made = {column_key(str(use.column)) for step in steps[first:] for use in step.writes()}
        made -= {column_key(step.column("error")) for step in steps if isinstance(step, Asking)}
        written = (name for file in self.files.values() for row in file.rows for name in row)
        return [name for name in dict.fromkeys(written) if column_key(name) in made]

    def _check_all(self) -> None:
        (output, claims), findings = self.remaker.whole(), self.findings
        made = claims.files(output.path or Path())
        for split, (path, rows, is_changed) in self.files.items():
            findings.differences += (own := compared(path, rows, made.get(split), self.form))
            if is_changed and not own:
                findings.notes.append(f"{path} has been written anew, but has the same rows.")
        for split in sorted(made.keys() - self.files.keys()):
            findings.differences.append(Difference(str(self.output), None, f"lacks the split `{split}`"))
        if self._rejected.is_file():
            with closing(Rows((form := Form("jsonl", self.form.fitted)).read(self._rejected))) as rows:
                findings.differences += compared(self._rejected, rows, output.beside(REJECTED), form)
        findings.rows_checked = findings.rows

    def _check_sample(self, size: int, seed: int, columns: list[str] | None = None) -> bool:
        """False if it takes every row to settle a difference. With `columns`, not every row can be made."""
        findings, sample = self.findings, Sample(self.remaker, self.files, self.form, columns)
        certain = sample.check_outline(self.claims.output_at(self.output).chat)
        doubtful = sample.check_answers(chosen := sample.draw(size, random.Random(seed)))
        # A workbook's reader passes over some rows, such as empty ones.
        is_open = (doubtful and not self.remaker.has_lone_rows) or (certain and self.form.file_format == "xlsx")
        if is_open and not columns:
            self.reporter.note("A row of the sample differs. The other rows could be why, so all are made again.")
            return False
        named = {(one.file, one.row) for one in certain}
        differences = certain + [one for one in doubtful if not one.row or (one.file, one.row) not in named]
        changed = [path for path, _, is_changed in self.files.values() if is_changed]
        if self._rejected.is_file() and file_sha256(self._rejected) != self.claims.rejected_sha256:
            changed.append(self._rejected)
        differences += [Difference(str(path), None, "has changed since its manifest was written") for path in changed]
        findings.differences = sorted(differences, key=lambda one: (one.file, one.row or 0))
        findings.rows_checked, findings.seed = sample.rows_of(chosen), seed
        if findings.differences and not columns:
            findings.notes.append("Other rows may differ too. `verify.all` names each.")
        elif self.remaker.leaves_rows_out and not columns:
            findings.notes.append("A sample cannot show that the right rows were left out. `verify.all` does.")
        return True

    @property
    def _rejected(self) -> Path:
        return Path(f"{self.output}.{REJECTED}")
