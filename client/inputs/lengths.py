"""Counting an input's prompt tokens on this machine, with the tokenizer and chat template that the workers use."""

from array import array
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from promptmill.client.inputs.rows import Input, InputRow
from promptmill.client.reporting import Reporter, counted, line_ranges
from promptmill.core.outcomes import RequestError
from promptmill.core.settings import Settings
from promptmill.models.progress import watched_by
from promptmill.pipeline.survey import prompt_bytes

if TYPE_CHECKING:
    from promptmill.worker.engine.prompt import PromptEncoder

_ALWAYS_FITS_BYTES = 1000  # below this, loading a tokenizer is not worth delaying the start for
_TEMPLATE_TOKENS = 512  # more than a chat template adds
_EXPLAINED_ROWS = 10


@dataclass
class Lengths:
    """Of the rows that the model takes; those that it refuses are listed apart."""

    answers: int = 0
    tokens: int = 0  # counting each row once
    longest: int = 0
    refused_lines: "array[int]" = field(default_factory=lambda: array("L"))
    refusals: list[str] = field(default_factory=list)  # the first of them, with their causes

    def add(self, encoder: "PromptEncoder", row: InputRow) -> bool:
        """Whether the row can run."""
        try:
            prompt = encoder.encode_to_fit(row.request, datetime.now(UTC))
        except RequestError as error:
            self.refused_lines.append(row.line)
            if len(self.refusals) < _EXPLAINED_ROWS:
                self.refusals.append(f"line {row.line}: {error.message}")
            return False
        self.answers += row.answers
        self.tokens += len(prompt.token_ids)
        self.longest = max(self.longest, len(prompt.token_ids))
        return True

    def tell_refusals(self, reporter: Reporter) -> None:
        if self.refusals:
            reporter.note(f"{counted(len(self.refused_lines), 'row')} will fail:")
        for refusal in self.refusals:
            reporter.say(f"  {refusal}")
        if others := self.refused_lines[len(self.refusals) :]:
            reporter.say(f"  more lines: {line_ranges(others)}")


def load_encoder(settings: Settings) -> "PromptEncoder":
    from promptmill.worker.engine.loading import load_prompt_encoder

    with watched_by(lambda phase, size_bytes: None):  # or the hub would draw a bar for each of the tokenizer's files
        return load_prompt_encoder(settings)


def warn_of_long_prompts(checked: Input, settings: Settings, reporter: Reporter) -> None:
    """At the start, so that nobody learns of them only when a night's run has ended."""
    if checked.summary.longest_prompt_bytes <= _ALWAYS_FITS_BYTES or settings.provider_of(settings.model):
        return
    encoder = load_encoder(settings)
    fitting_bytes = encoder.context_tokens - _TEMPLATE_TOKENS
    if checked.summary.longest_prompt_bytes > fitting_bytes:
        lengths = Lengths()
        for row in checked.rows():
            if prompt_bytes(row.request) > fitting_bytes:
                lengths.add(encoder, row)
        lengths.tell_refusals(reporter)
