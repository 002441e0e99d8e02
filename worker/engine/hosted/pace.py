"""How fast to send, found from the server's answers alone. Times are a monotonic clock's.

Two limits hold. The rate follows a quota: it rises until the server is busy, drops to just below what was accepted,
and creeps up again. The window, of requests under way, protects a server that queues them instead of refusing.
"""

from collections import deque

MOST_AT_ONCE = 256
_FIRST_WINDOW, _SAFE_WINDOW = 4, 16
_FIRST_RATE, _LOWEST_RATE = 20.0, 0.05  # requests a second
_LONE_REFUSALS_RATE = 4.0  # some servers refuse now and then at any rate, so only two in a row slow it below this
_BURST_S = 0.05  # a sender that is late may catch up by this much
_SETTLING_S = 0.2  # until a cut of the rate can show, further refusals say nothing new
_RECENT_S = 1.0
_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 0.25, 30.0
_FAILURES_OF_AN_OUTAGE = 8


class Pace:
    def __init__(self, slow_s: float) -> None:
        """An answer that takes longer than `slow_s` may have stood in a queue."""
        self.rate, self.window = _FIRST_RATE, _FIRST_WINDOW
        self.paused_until = 0.0
        self._slow_s = slow_s
        self._next_at = 0.0
        self._sent: deque[float] = deque()  # in the last _RECENT_S
        self._cut_at: float | None = None
        self._sent_since_cut = self._answers_since_cut = self._failures_in_a_row = 0
        self._pause_s = self._backoff_s = 0.0

    def may_send(self, now: float, under_way: int) -> bool:
        """A yes counts as a request sent."""
        if under_way >= self.window or now < max(self._next_at, self.paused_until):
            return False
        self._next_at = max(self._next_at, now - _BURST_S, self.paused_until) + 1 / self.rate
        self._sent.append(now)
        self._sent_since_cut += 1
        self._recent_rate(now)
        return True

    def answered(self, sent_at: float, now: float) -> None:
        self._failures_in_a_row, self._backoff_s = 0, 0.0
        self._answers_since_cut += 1
        is_queued = now - sent_at > self._slow_s and self.window > _SAFE_WINDOW
        self.window = self.window - 1 if is_queued else min(self.window + 1, MOST_AT_ONCE)
        if self.rate < 2 * max(self._recent_rate(now), 1):  # or else something other than the rate holds it back
            self.rate += self._gain(now)

    def busy(self, sent_at: float, now: float, retry_after_s: float | None) -> None:
        self._sent_since_cut -= 1
        self.paused_until = max(self.paused_until, now + (retry_after_s or 0))
        if self._cut_at is not None and sent_at < self._cut_at + _SETTLING_S:
            return
        if self._answers_since_cut:
            self.rate = max(self._lower_rate(now), min(self.rate, _LONE_REFUSALS_RATE))
        else:
            if not self._backoff_s and self.rate < 2 * _LONE_REFUSALS_RATE:
                self.rate = max(_LOWEST_RATE, 0.8 * self.rate)
            self._back_off(now)
        self._pause_s = retry_after_s or 0
        self._cut_at, self._sent_since_cut, self._answers_since_cut = now, 0, 0

    def failed(self, now: float, *, timed_out: bool, is_retry: bool) -> None:
        """A request that fails again may be at fault itself, so only first tries tell of an outage."""
        self._failures_in_a_row += not is_retry
        if timed_out:
            self.window = max(min(self.window, _FIRST_WINDOW), self.window - 2)
        if self._failures_in_a_row >= _FAILURES_OF_AN_OUTAGE and now >= self.paused_until:
            self._failures_in_a_row = 0
            self._back_off(now)

    def _back_off(self, now: float) -> None:
        """Nothing gets through, which says nothing about the rate. One request at a time looks for the end of it."""
        self._backoff_s = min(max(2 * self._backoff_s, _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S)
        self.paused_until = max(self.paused_until, now + self._backoff_s)
        self.window = 1

    def _lower_rate(self, now: float) -> float:
        reached = min(self.rate, max(self._recent_rate(now), self.rate / 2))
        if self._cut_at is None:
            return 0.9 * reached
        # The quota was used up at both ends of this span, so it allows at least what got through in between.
        span_s = now - self._cut_at
        proven = self._sent_since_cut / span_s
        was_close = span_s > 4 * max(self._pause_s, _RECENT_S)
        return max(
            min(proven, self.rate), (0.95 if was_close else 0.9 if self._sent_since_cut > 100 else 0.8) * reached
        )

    def _gain(self, now: float) -> float:
        """For one answer. A gain of 1 nearly triples the rate in a second."""
        if self._cut_at is None:
            return 1
        # The longer the pause that a refusal costs, the longer the calm before another is risked.
        calm = (now - self._cut_at) / (4 + 30 * min(self._pause_s, 4))
        return min(1, 0.03 * calm**2) + self.rate * 0.02 / (1 + (self.rate / 15) ** 4)

    def _recent_rate(self, now: float) -> float:
        while self._sent and self._sent[0] < now - _RECENT_S:
            self._sent.popleft()
        return len(self._sent) / _RECENT_S
