import base64
import json

import pytest

from promptmill.ledger.outbox import LOST_AFTER_S
from promptmill.ledger.tables import jobs
from promptmill.queueing.broker import bulk_queue, interactive_queue
from promptmill.queueing.dispatch import Dispatcher
from tests.harness.ledger import VARIANT, add_batch, add_job, age, claim, outlast_leases, read_job, row_ids
from tests.harness.waiting import wait_until

BULK, INTERACTIVE = bulk_queue(VARIANT), interactive_queue(VARIANT.model)


@pytest.fixture
def dispatcher(database, redis_server):
    return Dispatcher(database, redis_server.url)


@pytest.fixture
def take(redis_server):
    """Pops a queue's messages, as a worker would, and returns the job ids of each."""

    def take(queue=BULK):
        messages = iter(lambda: redis_server.client.rpop(queue), None)
        return [json.loads(base64.b64decode(json.loads(message)["body"]))[0][0] for message in messages]

    return take


def test_redis_holds_only_a_window_of_a_batch(database, dispatcher, take):
    job_ids = row_ids(database, add_batch(database, 100))
    for _ in range(3):
        dispatcher.fill(VARIANT, workers=2, slice_rows=4)
    assert take() == [job_ids[0:4], job_ids[4:8], job_ids[8:12]]


def test_batches_take_turns(database, dispatcher, take):
    large = row_ids(database, add_batch(database, 100))
    dispatcher.fill(VARIANT, 1, 2)
    take()
    small = row_ids(database, add_batch(database, 4))
    dispatcher.fill(VARIANT, 3, 2)
    assert take() == [small[0:2], large[4:6], small[2:4], large[6:8]]


def test_a_dead_workers_rows_go_ahead_of_all_others(database, dispatcher, take):
    add_batch(database, 20)
    held = row_ids(database, add_batch(database, 20))[10:12]
    claim(database, held)
    dispatcher.fill(VARIANT, 1, 2)
    outlast_leases(database)
    assert {read_job(database, job_id).state for message in take() for job_id in message} == {"pending"}
    dispatcher.fill(VARIANT, 1, 2)
    assert take()[0] == held


@pytest.mark.parametrize("change", [{"commit": "def"}, {"precision": "fp32"}, {"tokenizer": "b"}, {"model": "another"}])
def test_a_batch_never_mixes_variants(database, dispatcher, take, change):
    add_batch(database, 20)
    dispatcher.fill(VARIANT, 1, 2)
    other = VARIANT._replace(**change)
    dispatcher.fill(other, 1, 2)
    assert (len(take()), take(bulk_queue(other))) == (2, [])


def test_a_lost_message_is_sent_again_and_a_waiting_one_is_not(database, dispatcher, take, redis_server):
    lost = add_job(database)
    age(database, jobs.c.sent_at, 1)
    waiting = add_job(database)
    dispatcher.announce(VARIANT.model, [lost, waiting])
    redis_server.client.rpop(INTERACTIVE)
    age(database, jobs.c.sent_at, 2 * LOST_AFTER_S)
    dispatcher.recover()
    assert take(INTERACTIVE) == [[waiting], [lost]]


def test_a_job_accepted_while_redis_is_down_is_sent_later(database, dispatcher, take, redis_server):
    redis_server.kill()
    job_id = add_job(database)
    dispatcher.announce(VARIANT.model, [job_id])
    redis_server.start()
    age(database, jobs.c.sent_at, 2 * LOST_AFTER_S)
    assert wait_until(lambda: dispatcher.recover() or take(INTERACTIVE), "the job to be sent") == [[job_id]]
