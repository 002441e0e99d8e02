"""What the Python API tells its caller: exceptions, log records, a progress bar and one warning."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from promptmill.client.connection import Object
from promptmill.client.errors import BadInput, NoService, PromptmillError
from promptmill.client.following import unmarked_rows
from promptmill.client.reporting import Reporter, Show, counted
from promptmill.core.errors import SetupError
from promptmill.core.settings import Settings
from promptmill.models.errors import ModelError
from promptmill.pipeline.dataset import InputSpec

log = logging.getLogger("promptmill")

_QUIET_S = 0.5  # a call that is answered from the cache shows no bar
_REMARKS = {
    "empty_answer": "got an empty answer; `min_chars=1` tries those again",
    "empty_cell": "had an empty cell in the prompt",
    "cut_off": "cut off at `max_tokens`",
    "closed_early": "closed early to fit `max_tokens`",
    "chopped": "chopped at a `maxLength` of the schema",
    "missing_value": "passed over, as `when` met a missing value",
    "long_text": "too long for the encoder, and read in windows",
    "truncated": "with a truncated prompt",
    "no_confidence": "with a label and no confidence, as the provider gave no log-probabilities",
    "low_mass": "where the model would rather have given none of the labels",
}
_VARIABLE = re.compile(rf"\bPROMPTMILL_({'|'.join(Settings.model_fields).upper()})\b(?![:)=])")
_FIELD = re.compile(r"`dataset\.(\w+)")
_OWN_FILE = re.compile(r"\S*promptmill-rows-\w+/rows\.jsonl(, line (\d+))?")


class Notices:
    def __init__(self) -> None:
        self.reporter = Reporter(self._say, self._note, _bar)
        self._said: list[str] = []
        self._noted: set[str] = set()

    @contextmanager
    def call(self, step: str = "") -> Iterator[None]:
        """Only PromptmillErrors leave it. The fields of a lone `step` are the call's own arguments."""
        try:
            yield
        except (PromptmillError, SetupError, ModelError) as error:
            kind = type(error) if isinstance(error, PromptmillError) else NoService
            details, self._said = (self._said, []) if kind is BadInput else ([], self._said)  # as a file's bad lines
            message = _worded("\n".join([*details, str(error)]))
            raise kind(re.sub(rf"`recipe\.steps\[0\]\.({step}\.)?", "`", message) if step else message) from None
        finally:
            for line in self._said:
                log.warning("%s", _worded(line))
            self._said = []

    def _say(self, text: str) -> None:
        self._said.append(text)

    def _note(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            log.warning("%s", _worded(text))


def _worded(message: str) -> str:
    message = _OWN_FILE.sub(lambda file: f"row {file[2]}" if file[2] else "The input", message)
    message = message.replace("or set PROMPTMILL_SERVER", "or give another URL").replace("PROMPTMILL_SERVER", "`url`")
    message = _FIELD.sub(lambda field: f"`{'input.' * (field[1] in InputSpec.model_fields)}{field[1]}", message)
    return _VARIABLE.sub(lambda variable: f"`{variable[1].lower()}`", message)


@contextmanager
def _bar() -> Iterator[Show]:
    """As plain text, since a notebook's widgets are often not installed."""
    if not ("ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty())):
        yield lambda done, total, text: None
        return
    with tqdm(leave=False, delay=_QUIET_S, miniters=0, bar_format="{desc}") as bar:

        def show(done: int, total: int, text: str) -> None:
            bar.total, bar.desc = total or None, text
            bar.bar_format = "|{bar:24}| {n:,}/{total:,} rows, {desc}" if total else "{desc}"
            bar.update(done - bar.n)

        yield show


def log_accounts(manifest: Object) -> None:
    for step in manifest["steps"]:
        accounts = "%(name)s: %(rows_in)d rows in, %(rows_out)d out, %(generated)d cells generated, %(reused)d reused"
        log.info(accounts, step)
        for remark, rows in step["remarks"].items():
            level = logging.INFO if remark.startswith("in ") else logging.WARNING  # a share of `split` is no fault
            log.log(level, "%s: %s %s.", step["name"], counted(rows, "row"), _REMARKS.get(remark, remark))
    for step, report in manifest["labels_by_step"].items():
        for warning in report["warnings"]:
            log.warning("%s: %s", step, _worded(warning))


def shortcomings(manifest: Object) -> str:
    """What is missing from a result, other than the rows that a recipe sets out to drop."""
    counts, parts = manifest["counts"], []
    if errors := manifest["errors"]:
        code, rows, first, example = (errors[0][name] for name in ("code", "rows", "first", "example"))
        first = first if manifest["input"].get("filename") != "rows.jsonl" else first.replace("line", "row", 1)
        failed = counted(counts["failed"], "row")
        parts.append(f"{failed} failed. The commonest cause is {code} ({rows:,}), first at {first}: {_worded(example)}")
    if "target" not in counts and (unmarked := unmarked_rows(manifest)):
        parts.append(
            f"{counted(unmarked, 'row')} left out, since no column of the output marks a cut-off or empty answer. "
            "Raise `max_tokens`, or keep such rows with `must_finish: false`."
        )
    if counts.get("shortfall"):
        parts.append(f"The result is {counts['shortfall']:,} short of the target of {counts['target']:,} rows.")
        parts += manifest["shortfall_causes"]
    return " ".join(parts)
