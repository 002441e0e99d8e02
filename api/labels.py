"""A batch's labels as its export has them. Calibrating, counting and ranking each read every row, so they are kept."""

import math
import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar, cast

from promptmill.api.errors import ApiError
from promptmill.api.service import service
from promptmill.batches.labelled import LabelledJobs, Survey
from promptmill.core.records import ENDED_STATUSES, Batch

ALWAYS_FRESH_ROWS = 1000
STALE_AT_GROWTH = 1.1  # so that following a batch of n rows reads about 11 n, and not n squared
KEPT_BATCHES = 8

Part = TypeVar("Part")


class Labels:
    def __init__(self, batch: Batch) -> None:
        settings = batch.dataset or {}
        version: object = (batch.finish_seq, batch.ended_rows)
        if batch.status not in ENDED_STATUSES and batch.ended_rows > ALWAYS_FRESH_ROWS:
            version = int(math.log(batch.finish_seq, STALE_AT_GROWTH))
        self._batch, self._key = (
            batch,
            (batch.id, settings.get("gold"), settings.get("calibrate"), batch.file_rows, version),
        )
        self.are_weighed = bool(settings.get("labels") or settings.get("scale"))

    def jobs(self) -> LabelledJobs:
        if not self.are_weighed:
            raise not_labelled()
        return self._kept("jobs", lambda: LabelledJobs(service().database, self._batch))

    def survey(self) -> Survey:
        return self._kept("survey", self.jobs().survey)

    def _kept(self, name: str, make: Callable[[], Part]) -> Part:
        lock, parts = _shelf(*self._key)
        if name not in parts:
            with lock:  # a page asks for several things at once
                if name not in parts:
                    parts[name] = make()
        return cast(Part, parts[name])


def not_labelled() -> ApiError:
    return ApiError(409, "The batch's dataset has neither `labels` nor `scale`.", code="batch_not_labelled")


@lru_cache(KEPT_BATCHES)
def _shelf(*version: Any) -> tuple[threading.Lock, dict[str, Any]]:
    return threading.Lock(), {}
