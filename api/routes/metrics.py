"""/metrics, for Prometheus. All but the open streams come from SQL, so scraping any one API process is enough."""

from collections.abc import Iterator

from flask import Blueprint, Response
from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from promptmill.api.routes.status import QueueDepth, queue_depth
from promptmill.api.routing import route
from promptmill.api.service import service
from promptmill.core.records import ENDED_STATES, Worker
from promptmill.ledger import leases
from promptmill.ledger.totals import HISTOGRAMS, Totals, read_totals
from promptmill.ledger.transitions import TOKEN_COUNTS

routes = Blueprint("metrics", __name__)

_LATENCIES = {"queue_s": "to a slot", "first_token_s": "to the first token", "total_s": "to the last token"}
_WORKER_GAUGES = {
    "running": "Rows that the worker is decoding.",
    "waiting": "Rows inside the worker that wait for a slot.",
    "kv_pages_used": "KV cache pages in use.",
    "kv_pages_total": "KV cache pages in all.",
}
_WORKER_COUNTERS = {
    "generated_tokens": "Tokens that the worker has generated.",
    "prefilled_tokens": "Prompt tokens that the worker has computed.",
    "encoded_texts": "Texts that the worker's encoder has read.",
    "preemptions": "Rows set aside for want of KV memory.",
    "steps": "Engine steps.",
}


@route(routes, "GET", "/metrics", reply="text/plain")
def metrics() -> Response:
    """Report queue depth, occupancy, tokens, latencies, KV use and retries."""
    registry = CollectorRegistry()
    registry.register(_Ledger())
    return Response(generate_latest(registry), content_type="text/plain; version=0.0.4; charset=utf-8")


class _Ledger(Collector):
    def collect(self) -> Iterator[Metric]:
        with service().database.read() as connection:
            depth, totals, workers = queue_depth(connection), read_totals(connection), leases.live_workers(connection)
        yield from _queue_metrics(depth)
        yield from _total_metrics(totals)
        yield from _worker_metrics(workers)
        yield GaugeMetricFamily("promptmill_open_streams", "Held by this API process.", service().slots.taken)


def _queue_metrics(depth: QueueDepth) -> Iterator[Metric]:
    for name, text, jobs, rows in (
        ("queue_depth", "Jobs that wait for a worker.", depth["queued_jobs"], depth["queued_rows"]),
        ("running_jobs", "Jobs that a worker holds.", depth["running_jobs"], depth["running_rows"]),
    ):
        gauge = GaugeMetricFamily(f"promptmill_{name}", text, labels=["kind"])
        gauge.add_metric(["interactive"], jobs)
        gauge.add_metric(["bulk"], rows)
        yield gauge


def _total_metrics(totals: Totals) -> Iterator[Metric]:
    ended = CounterMetricFamily("promptmill_jobs", "Jobs that have ended.", labels=["status"])
    for state in ENDED_STATES:
        ended.add_metric([state], totals[state])
    tokens = CounterMetricFamily("promptmill_tokens", "Tokens of the jobs that have ended.", labels=["kind"])
    for name in TOKEN_COUNTS:
        tokens.add_metric([name.removesuffix("_tokens")], totals[name])
    yield from (ended, tokens)
    yield CounterMetricFamily("promptmill_retries", "Jobs requeued after losing their worker.", totals["retries"])
    for name in HISTOGRAMS:
        buckets, sum_s = totals.histogram(name)
        text = f"Time from a job's acceptance {_LATENCIES[name]}."
        yield HistogramMetricFamily(f"promptmill_job_{name.removesuffix('_s')}_seconds", text, buckets, sum_s)


def _worker_metrics(workers: list[Worker]) -> Iterator[Metric]:
    labels = ["worker", "model"]
    yield GaugeMetricFamily("promptmill_workers", "Live workers.", len(workers))
    occupancy = GaugeMetricFamily("promptmill_worker_occupancy", "The share of decode slots in use.", labels=labels)
    for worker in workers:
        occupancy.add_metric([worker.id, worker.model], worker.load.get("running", 0) / worker.max_batch)
    yield occupancy
    for name, text in (_WORKER_GAUGES | _WORKER_COUNTERS).items():
        kind = GaugeMetricFamily if name in _WORKER_GAUGES else CounterMetricFamily
        family = kind(f"promptmill_worker_{name}", text, labels=labels)
        for worker in workers:
            family.add_metric([worker.id, worker.model], worker.load.get(name, 0))
        yield family
