"""The Celery worker: a thread pool fed by two consumers, so that bulk rows never stand in an interactive job's way."""

from collections.abc import Callable
from typing import Any

from celery import bootsteps
from kombu.common import ignore_errors
from kombu.entity import Exchange, Queue
from kombu.messaging import Consumer

from promptmill.core.records import Variant
from promptmill.queueing.broker import TASK_NAME, bulk_queue, interactive_queue, make_celery

# Messages whose jobs may be waiting in the engine for a slot. Two slices keep it full; more would be hoarding.
INTERACTIVE_PREFETCH = 16
BULK_PREFETCH = 2
RECONNECT = {"interval_start": 0.2, "interval_step": 0.2, "interval_max": 1.0}


def consume(
    redis_location: str | None,
    variant: Variant,
    worker_id: str,
    take: Callable[[list[str]], None],
    on_ready: Callable[[], None],
) -> None:
    """Runs for as long as the process does, through any number of Redis restarts."""
    app = make_celery(redis_location, fail_fast=False)
    app.conf.update(
        task_acks_late=True,
        task_queues=[_queue(interactive_queue(variant.model))],
        task_default_queue=interactive_queue(variant.model),
        worker_enable_prefetch_count_reduction=False,
        worker_enable_remote_control=False,
        worker_detect_quorum_queues=False,
        worker_disable_rate_limits=True,
    )
    app.conf.broker_transport_options |= RECONNECT

    def generate(job_ids: list[str]) -> None:
        take(job_ids)

    app.task(name=TASK_NAME, shared=False)(generate)
    app.steps["consumer"].add(_bulk_step(bulk_queue(variant)))
    app.set_default()
    app.WorkController(
        hostname=f"{worker_id}@%h",
        pool="threads",
        # After a reconnection the old connection's tasks may still be waiting beside the new one's.
        concurrency=4 * (INTERACTIVE_PREFETCH + BULK_PREFETCH),
        without_mingle=True,
        without_gossip=True,
        without_heartbeat=True,
        ready_callback=lambda consumer: on_ready(),
    ).start()


def _queue(name: str) -> Queue:
    return Queue(name, Exchange(name), routing_key=name)


def _bulk_step(queue_name: str) -> type:
    class BulkConsumer(bootsteps.StartStopStep):  # type: ignore[misc]
        requires = ("celery.worker.consumer.tasks:Tasks",)
        channel: Any = None

        def __init__(self, parent: Any, **options: Any) -> None:
            super().__init__(parent, **options)
            parent.initial_prefetch_count = INTERACTIVE_PREFETCH  # or they could take every thread of the pool

        def start(self, parent: Any) -> None:
            self.channel = parent.connection.channel()
            # SQL redelivers. Celery's own attempt to, on a connection that has just died, ends the worker.
            self.channel.do_restore = parent.connection.default_channel.do_restore = False
            consumer = Consumer(self.channel, [_queue(queue_name)], accept=["json"])
            consumer.on_message = parent.create_task_handler()
            consumer.qos(prefetch_count=BULK_PREFETCH)
            consumer.consume()

        def stop(self, parent: Any) -> None:
            channel, self.channel = self.channel, None
            if channel:
                ignore_errors(parent, channel.close)

        shutdown = stop

    return BulkConsumer
