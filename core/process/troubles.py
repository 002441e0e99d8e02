"""Errors that a loop waits out. None may be retried in silence."""

import logging
import math
import time

from typing_extensions import TypedDict

LOG_EVERY_S = 60
OVER_AFTER_S = 5  # every loop tries again sooner than this
WAITS_FOR_CLIENT = "waits_for_client"  # the code of a stall that is no news to that client

log = logging.getLogger(__name__)


class Stall(TypedDict):
    """Why a batch makes no progress."""

    code: str
    message: str


class Trouble:
    """One thing that can fail again and again. It is logged when it begins, and then every minute."""

    def __init__(self, code: str, what: str) -> None:
        self._code, self._what, self._reason = code, what, ""
        self._noted_at = self._logged_at = -math.inf

    def note(self, reason: object, traceback_of: BaseException | None = None) -> None:
        """`reason` is shown to users, so it must not quote a prompt."""
        self._reason, self._noted_at = str(reason), time.monotonic()
        if self._noted_at - self._logged_at >= LOG_EVERY_S:
            self._logged_at = self._noted_at
            log.warning("%s: %s", self._what, reason, exc_info=traceback_of)

    @property
    def stall(self) -> Stall | None:
        if time.monotonic() - self._noted_at > OVER_AFTER_S:
            return None
        return {"code": self._code, "message": f"{self._what}: {self._reason.rstrip('.')}."}
