"""How well a model predicts a text, computed as generation computes it: in chunks, through the KV cache."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from promptmill.core.engine_settings import EngineSettings, Precision
from promptmill.core.errors import SetupError
from promptmill.core.requests import JobRequest
from promptmill.models.errors import ModelError
from promptmill.models.ops.interface import Tensor
from promptmill.models.text_format import TextFormat
from promptmill.models.vocabulary import Vocabulary
from promptmill.worker.engine.interface import Task
from promptmill.worker.engine.job import Chunk
from promptmill.worker.engine.loading import load_runner, open_model
from promptmill.worker.engine.preparation import Preparer
from promptmill.worker.engine.prompt import PromptEncoder
from promptmill.worker.engine.scheduler import PREFILL_TOKENS

DEFAULT_WINDOW_TOKENS = 512
_CUT_MARGIN_TOKENS = 256  # cutting a text can change the last tokens before the cut


@dataclass(frozen=True)
class Fit:
    precision: str
    mean_nll: float  # nats a token
    perplexity: float


@dataclass(frozen=True)
class Comparison(Fit):
    """The fit in the reference precision, and how far the scored precision's predictions are from it."""

    mean_kl: float  # KL(reference || scored), in nats a token
    top_token_agreement: float


@dataclass(frozen=True)
class Score(Fit):
    scored_tokens: int
    windows: int
    window_tokens: int
    reference: Comparison | None
    notices: tuple[str, ...]


class Scorer:
    def __init__(self, settings: EngineSettings) -> None:
        model, self.text = open_model(settings)
        self.runner = load_runner(model, self.text, settings)
        self._preparer = Preparer(PromptEncoder(self.text, self.runner.context_tokens), draft_tokens=0)

    def logits(self, token_ids: list[int]) -> Iterator[Tensor]:
        """A row for each token, which is valid until the next is taken."""
        task = Task("score", JobRequest(prompt=token_ids), seed=0, today=datetime.now(UTC))
        (sequence,) = self._preparer.prepare(task).sequences
        try:
            for start in range(0, len(token_ids), PREFILL_TOKENS):
                end = min(start + PREFILL_TOKENS, len(token_ids))
                self.runner.memory.grow(sequence, end)
                self.runner.memory.share(sequence, end)
                yield from self.runner.logits([Chunk(sequence, start, end, [], logit_count=end - start)])
        finally:
            self.runner.memory.release(sequence)


def score_text(
    settings: EngineSettings,
    text: str,
    compare: Precision | None = None,
    window_tokens: int | None = None,
    max_windows: int | None = None,
) -> Score:
    """Windows do not overlap, and the first token of each is only read."""
    scorers = [Scorer(settings)]
    if compare is not None:
        scorers.append(Scorer(settings.model_copy(update={"precision": compare})))
    runners = [scorer.runner for scorer in scorers]
    context_tokens = min(runner.context_tokens for runner in runners)
    window_tokens = window_tokens or min(DEFAULT_WINDOW_TOKENS, context_tokens)
    if not 2 <= window_tokens <= context_tokens:
        raise SetupError(f"`score.window` is {window_tokens}, not from 2 to the context's {context_tokens} tokens.")
    windows = _windows(scorers[0].text, text, window_tokens, max_windows)
    if not windows:
        raise SetupError("The text is too short to score: it needs at least two tokens.")

    totals = sum((measures for window in windows for measures in _measures(scorers, window)), np.zeros(4))
    if not np.isfinite(totals).all():
        raise ModelError(f"{settings.model} gives logits that are not finite on this text.")
    scored_tokens = sum(len(window) - 1 for window in windows)
    nll, reference_nll, kl, agreement = (totals / scored_tokens).tolist()
    reference = Comparison(runners[-1].ops.precision, reference_nll, _perplexity(reference_nll), kl, agreement)
    return Score(
        runners[0].ops.precision,
        nll,
        _perplexity(nll),
        scored_tokens,
        len(windows),
        window_tokens,
        reference if compare else None,
        tuple(dict.fromkeys(notice for runner in runners for notice in runner.ops.notices)),
    )


def _windows(text_format: TextFormat, text: str, window_tokens: int, max_windows: int | None) -> list[list[int]]:
    """A model that is used to a start token predicts badly without it, so every window gets one."""
    probe = text_format.vocabulary.encode("a")
    opening = [token_id for token_id in text_format.encode_text("a")[:1] if token_id not in probe]
    stride = window_tokens - len(opening)
    token_ids = _first_tokens(text_format.vocabulary, text, stride * max_windows if max_windows else sys.maxsize)
    windows = (opening + token_ids[start : start + stride] for start in range(0, len(token_ids), stride))
    return [window for window in windows if len(window) > 1]


def _first_tokens(vocabulary: Vocabulary, text: str, count: int) -> list[int]:
    """Tokenizing takes over 100 bytes a character, so a large file is read only as far as needed."""
    characters = enough = count + _CUT_MARGIN_TOKENS
    while len(token_ids := vocabulary.encode(text[:characters])) < enough and characters < len(text):
        characters *= 4
    return token_ids[:count]


def _measures(scorers: list[Scorer], window: list[int]) -> Iterator[NDArray[np.float64]]:
    """For each token: its negative log-likelihood in each precision, the KL, and whether the top tokens agree."""
    for token_id, *rows in zip(window[1:], *(scorer.logits(window[:-1]) for scorer in scorers), strict=True):
        logprobs = [_log_softmax(row) for row in rows]
        own, reference = logprobs[0], logprobs[-1]
        kl = (np.exp(reference) * (reference - own)).sum() if len(rows) > 1 else 0
        yield np.array([-own[token_id], -reference[token_id], kl, own.argmax() == reference.argmax()])


def _log_softmax(logits: Tensor) -> NDArray[np.float64]:
    # A model may rule a token out with minus infinity, which would make the KL undefined.
    shifted: NDArray[np.float64] = np.maximum(logits - logits.max(), np.finfo(np.float32).min, dtype=np.float64)
    return shifted - math.log(np.exp(shifted).sum())


def _perplexity(mean_nll: float) -> float:
    return math.exp(min(mean_nll, 700))  # more would overflow
