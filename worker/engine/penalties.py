"""Lowers the logits of tokens that a sequence has already used."""

import copy

import numpy as np

from promptmill.core.requests import Sampling
from promptmill.worker.engine.sampling import Edit


class Penalties:
    """The repetition penalty counts the prompt's tokens too; the others count generated tokens only.

    `after` returns a new object, so draft tokens can be tried without undoing anything.
    """

    def __init__(self, request: Sampling, repetition: float, prompt_ids: list[int]) -> None:
        self._request = request
        self._repetition = repetition
        self._token_ids = np.unique(np.array(prompt_ids if repetition != 1 else [], np.intp))
        self._counts = np.zeros(len(self._token_ids), np.float32)
        self._decaying = self._counts.copy()

    @staticmethod
    def are_needed(request: Sampling, repetition: float) -> bool:
        return repetition != 1 or any((request.presence_penalty, request.frequency_penalty, request.penalty_add))

    def after(self, token_id: int) -> "Penalties":
        later = copy.copy(self)
        if token_id not in self._token_ids:
            later._token_ids = np.concatenate([self._token_ids, [token_id]])
            later._counts = np.concatenate([self._counts, [0]], dtype=np.float32)
            later._decaying = np.concatenate([self._decaying, [0]], dtype=np.float32)
        used = (later._token_ids == token_id).astype(np.float32)
        later._counts = later._counts + used
        later._decaying = later._decaying * self._request.penalty_decay + used * self._request.penalty_add
        return later

    def edit(self) -> Edit:
        by_use = self._counts * self._request.frequency_penalty + np.sign(self._counts) * self._request.presence_penalty
        return Edit(self._token_ids, -(by_use + self._decaying), self._repetition)
