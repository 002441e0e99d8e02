"""Answers that are one of a list of labels: weighed whole, and not sampled token by token."""

import math
from dataclasses import replace
from functools import partial

from promptmill.core.outcomes import Choice
from promptmill.core.portable_math import exp_each
from promptmill.core.requests import JobRequest
from promptmill.models.text_format import TextFormat
from promptmill.worker.engine.answers.decisions.weighing import Weighing
from promptmill.worker.engine.answers.text import Answer
from promptmill.worker.engine.logprobs import Report, describe
from promptmill.worker.engine.sampling import Picks, SamplingPlan

_DECIMALS = 6


class WeighedAnswer(Answer):
    """A decision reports every label's weight, and generates no token. `choices` spell out the one that was drawn."""

    is_bound = True

    def __init__(
        self, text: TextFormat, request: JobRequest, max_tokens: int, labels: list[str], weighing: Weighing
    ) -> None:
        super().__init__(text, request, max_tokens, opens_text=False)
        self.weighing = weighing
        self.needed_tokens = weighing.tree.longest_tokens
        self._labels = labels
        self._is_decision = request.questions is not None
        self._top_count = request.logprobs
        self._reports: dict[int, Report] = {}  # by edge, for the likeliest tokens in its place
        self._log_weights: list[float] | None = None
        self._mass: float | None = None

    def ask(self, plan: SamplingPlan, token_ids: list[int]) -> None:
        plan.add_asked(token_ids, self._top_count)

    def record(self, first_edge: int, picks: Picks, pick: int) -> None:
        logprobs = picks.asked[pick]
        self.weighing.record(first_edge, logprobs)
        if report := picks.reports.get(pick):
            self._reports |= {edge: report._replace(logprob=own) for edge, own in enumerate(logprobs, first_edge)}

    def conclude(self) -> None:
        tree, winner, log_weights = self.weighing.tree, self.weighing.winner(), self.weighing.log_weights()
        self._mass = min(1.0, math.fsum(exp_each(log_weights).tolist()))
        if self._is_decision:
            self._log_weights = log_weights.round(_DECIMALS).tolist()
        else:
            self._token_ids += tree.written[winner]
            if self._logprobs is not None:
                reports = map(self._reports.__getitem__, tree.edges_of_written(winner))
                self._logprobs += map(partial(describe, self._vocabulary), tree.written[winner], reports)
        self._pieces.append(self._labels[winner])
        self._finish("stop")

    def as_choice(self) -> Choice:
        return replace(super().as_choice(), label_logprobs=self._log_weights, label_mass=self._mass)
