"""A job inside an encoder's engine."""

import time
from itertools import pairwise

import numpy as np

from promptmill.core.encoder_requests import ScoresRequest, VectorsRequest
from promptmill.core.outcomes import EngineTimings, ScoresOutcome, TextError, Usage, VectorsOutcome
from promptmill.models.encoders.encoder import Encoder
from promptmill.models.encoders.tokens import Tokens
from promptmill.models.ops.interface import Tensor
from promptmill.worker.engine.encoding.texts import Texts

_NOT_FINITE = TextError("no_finite_result", "The model's result for this text is not a finite number.")


class EncoderJob:
    def __init__(
        self, job_id: str, request: VectorsRequest | ScoresRequest, encoder: Encoder, interactive: bool
    ) -> None:
        self.id = job_id
        self.interactive = interactive
        self.texts = Texts(request, encoder)
        self.added_at = time.monotonic()
        self.started_at: float | None = None
        self._encoder = encoder
        self._taken = 0
        self._results = np.empty((len(self.texts.sequences), encoder.dimensions), np.float32)

    @property
    def has_sequences_left(self) -> bool:
        return self._taken < len(self.texts.sequences)

    def take(self, tokens: int) -> list[Tokens]:
        """The next sequences, until they hold that many tokens."""
        sequences, first = self.texts.sequences, self._taken
        while tokens > 0 and self._taken < len(sequences):
            tokens -= len(sequences[self._taken])
            self._taken += 1
        return sequences[first : self._taken]

    def record(self, results: Tensor) -> None:
        """Of the sequences that were last taken."""
        self._results[self._taken - len(results) : self._taken] = results

    def outcome(self, labels: list[str]) -> VectorsOutcome | ScoresOutcome:
        """Raises RequestError if the request wants all results or none."""
        texts, rows, now = self.texts, self._row_for_each_text(), time.monotonic()
        started_at = self.started_at or now
        usage = Usage(prompt_tokens=sum(texts.tokens), truncated_tokens=texts.truncated_tokens)
        timings = EngineTimings(waiting_s=started_at - self.added_at, prefill_s=now - started_at)
        shared = (texts.tokens, texts.too_long, texts.errors, usage, timings)
        if self._encoder.task == "embed":
            return VectorsOutcome(*shared, dimensions=rows.shape[1], vectors=rows.astype("<f4", copy=False).tobytes())
        scores: list[list[float]] = [[] if index in texts.errors else row for index, row in enumerate(rows.tolist())]
        are_logits = self._encoder.task == "score" and not self._encoder.squashes_scores
        return ScoresOutcome(*shared, labels=labels, scores=scores, are_logits=are_logits)

    def _row_for_each_text(self) -> Tensor:
        rows = self._results
        if self.texts.errors or len(rows) != len(self.texts.tokens):
            rows = np.zeros((len(self.texts.tokens), rows.shape[1]), np.float32)
            for index, (first, end) in enumerate(pairwise(self.texts.edges)):
                if end > first:
                    windows = self._results[first:end]
                    rows[index] = windows[0] if len(windows) == 1 else self._encoder.combined(windows)
        for index in np.flatnonzero(~np.isfinite(rows).all(axis=1)).tolist():
            self.texts.fail(index, _NOT_FINITE)
            rows[index] = 0
        return rows
