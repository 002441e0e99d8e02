"""The pace against simulated quotas, on a simulated clock."""

import heapq
import random
from collections import deque
from itertools import cycle

import pytest

from promptmill.worker.engine.hosted.pace import Pace
from tests.harness.provider import Bucket


class Window:
    """At most `rate * span_s` requests in any span, or in each of the clock's own."""

    def __init__(self, rate, span_s, is_sliding):
        self.rate, self._span_s, self._is_sliding, self._taken = rate, span_s, is_sliding, deque()

    def takes(self, now):
        start = now - (self._span_s if self._is_sliding else now % self._span_s)
        while self._taken and self._taken[0] < start:
            self._taken.popleft()
        if is_taken := len(self._taken) < self.rate * self._span_s:
            self._taken.append(now)
        return is_taken


def simulate(takes, retry_after_s, seconds, latency_s=0.2):
    """The times of the requests that were accepted, and of those that were not."""
    pace, replies, accepted, refused, chance = Pace(slow_s=30), [], [], [], random.Random(0)
    for tick in range(seconds * 100):
        now = tick / 100
        while replies and replies[0][0] <= now:
            _, sent_at, was_taken = heapq.heappop(replies)
            pace.answered(sent_at, now) if was_taken else pace.busy(sent_at, now, retry_after_s)
        while pace.may_send(now, len(replies)):
            (accepted if (is_taken := takes(now)) else refused).append(now)
            heapq.heappush(replies, (now + (latency_s * chance.uniform(0.5, 1.5) if is_taken else 0.02), now, is_taken))
    return accepted, refused


QUOTAS = {
    "small burst": lambda rate: Bucket(rate, max(2, rate / 20)),
    "second's burst": lambda rate: Bucket(rate, rate),
    "minute's burst": lambda rate: Bucket(rate, 60 * rate),
    "fixed window": lambda rate: Window(rate, 1, is_sliding=False),
    "sliding window": lambda rate: Window(rate, 1, is_sliding=True),
}


@pytest.mark.parametrize("retry_after_s", [None, 1])
@pytest.mark.parametrize("rate", [5, 200])
@pytest.mark.parametrize("quota", QUOTAS)
def test_it_settles_near_a_rate_that_it_was_not_told(quota, rate, retry_after_s):
    accepted, refused = simulate(QUOTAS[quota](rate).takes, retry_after_s, 80)
    least_share, most_refused = (0.88, 0.02) if rate == 200 else (0.6, 0.3)
    assert sum(at >= 20 for at in accepted) > least_share * 60 * rate
    assert len(refused) < most_refused * len(accepted)


def test_it_follows_a_quota_down_and_up():
    low, high = Bucket(20, 20), Bucket(100, 100)
    accepted, refused = simulate(lambda now: (low if 20 < now < 60 else high).takes(now), None, 120)
    assert sum(40 < at < 60 for at in refused) < 0.1 * 20 * 20
    assert sum(at > 100 for at in accepted) > 0.9 * 100 * 20


def test_an_outage_gets_few_requests_and_costs_no_speed_afterwards():
    quota = Bucket(100, 100)
    accepted, refused = simulate(lambda now: not 20 < now < 60 and quota.takes(now), None, 110)
    assert sum(21 < at < 60 for at in refused) < 10
    assert sum(at > 100 for at in accepted) > 0.85 * 100 * 10


def test_refusals_that_no_rate_avoids_do_not_stop_it():
    chance, every_third = random.Random(0), cycle([True, True, False])
    for takes in (lambda now: chance.random() > 0.2, lambda now: next(every_third)):
        accepted, _ = simulate(takes, None, 60)
        assert sum(at > 30 for at in accepted) > 2 * 30


def test_slow_answers_keep_the_window_small():
    pace = Pace(slow_s=30)
    for _ in range(300):
        pace.answered(0, 1)
    wide = pace.window
    for _ in range(300):
        pace.answered(0, 31)
    assert pace.window < 20 < 200 < wide
