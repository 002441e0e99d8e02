"""What becomes of a model's weights while it has no work."""

import time

from promptmill.models.ops.interface import Ops
from promptmill.models.residency import let_go, touch

KEEP_WARM_EVERY_S = 5


class Idling:
    def __init__(self, ops: Ops, keep_warm: bool) -> None:
        self._ops = ops
        self._keep_warm = keep_warm
        self._warmed_at = 0.0

    def rest(self, makes_room: bool) -> None:
        if makes_room and not self._keep_warm:
            let_go(self._ops.resident)
        if self._keep_warm and time.monotonic() - self._warmed_at > KEEP_WARM_EVERY_S:
            touch(self._ops.resident)
            self._warmed_at = time.monotonic()
