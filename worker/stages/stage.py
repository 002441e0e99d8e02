"""A member of a pipeline after the head. It holds no jobs: only its layers, and their part of the KV pages."""

import logging
from collections.abc import Callable
from contextlib import closing
from typing import NoReturn

from promptmill.core.engine_settings import EngineSettings
from promptmill.models.architectures.registry import find_architecture
from promptmill.models.source import resolve_model
from promptmill.worker.engine.idling import Idling
from promptmill.worker.engine.sampling import Picks, pick
from promptmill.worker.stages.address import Address
from promptmill.worker.stages.errors import PipelineBroken
from promptmill.worker.stages.meeting import Terms, join
from promptmill.worker.stages.member import load_member
from promptmill.worker.stages.messages import decode_step, encode_picks, encode_step, unpack_plan
from promptmill.worker.stages.ring import Ring

_IDLE_S = 1.0

log = logging.getLogger(__name__)


class Stage:
    def __init__(self, settings: EngineSettings, layers: str) -> None:
        model = find_architecture(
            resolve_model(settings.model, settings.revision, settings.cache_dir, settings.adapter)
        )
        self._model, self._ops, self._stack, self.member = load_member(model, layers, settings, is_head=False)
        self._idling = Idling(self._ops, settings.keep_warm)

    def serve(self, head: Address, on_joined: Callable[[], None], on_progress: Callable[[], None]) -> None:
        """Joins the head's pipeline, and returns when that breaks. Raises ModelError if the head refuses.

        `on_progress` is called every few seconds, unless this stage is stuck.
        """
        terms, ring = join(head, self.member, on_progress)
        with closing(ring):
            self._stack.compile(terms.most_step_tokens)
            on_joined()
            try:
                self._relay(ring, terms, on_progress)
            except PipelineBroken as error:
                log.warning("The pipeline broke: %s", error)

    def _relay(self, ring: Ring, terms: Terms, on_progress: Callable[[], None]) -> NoReturn:
        while True:
            if message := ring.receive(_IDLE_S):
                ring.send(self._run(message, terms))
            else:
                self._idling.rest(makes_room=False)
            on_progress()

    def _run(self, message: bytes, terms: Terms) -> bytes:
        step = decode_step(message, self._stack.context_tokens, self._stack.pages)
        hidden = self._stack.advance(step.hidden, step.placement, step.logit_rows)
        if self.member.end_layer < self._model.layer_count:
            return encode_step(step._replace(hidden=hidden))
        if not len(step.logit_rows):
            return encode_picks(Picks([], {}, {}))
        logits = self._stack.logits(hidden)[:, : terms.vocab_size]
        return encode_picks(pick(self._ops, logits, unpack_plan(step.plan)))
