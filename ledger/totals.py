"""Counters and latency histograms for /metrics. They live in SQL, so every API process reports the same."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping

from sqlalchemy import Connection, select, text

from promptmill.ledger.tables import totals

HISTOGRAMS = ("queue_s", "first_token_s", "total_s")
BUCKETS_S = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800, 7200, float("inf"))

_ADD = text(
    "INSERT INTO totals (name, value) VALUES (:name, :value)"
    " ON CONFLICT (name) DO UPDATE SET value = totals.value + excluded.value"
)


class Totals(defaultdict[str, float]):
    """Counters: completed, failed, cancelled, retries, and prompt, cached, completion and reasoning_tokens."""

    def __init__(self) -> None:
        super().__init__(float)

    def observe(self, timings: Mapping[str, float]) -> None:
        for name in HISTOGRAMS:
            self[f"{name}:{BUCKETS_S[bisect_left(BUCKETS_S, timings[name])]}"] += 1
            self[f"{name}:sum"] += timings[name]

    def histogram(self, name: str) -> tuple[list[tuple[str, float]], float]:
        """Cumulative buckets and the sum, as Prometheus wants them."""
        buckets, count = [], 0.0
        for bound in BUCKETS_S:
            count += self[f"{name}:{bound}"]
            buckets.append(("+Inf" if bound == float("inf") else str(float(bound)), count))
        return buckets, self[f"{name}:sum"]


def add_totals(connection: Connection, amounts: Mapping[str, float]) -> None:
    if changes := [{"name": name, "value": value} for name, value in amounts.items() if value]:
        connection.execute(_ADD, changes)


def read_totals(connection: Connection) -> Totals:
    found = Totals()
    found.update({row.name: row.value for row in connection.execute(select(totals))})
    return found
