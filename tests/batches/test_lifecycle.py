import threading
from contextlib import closing, nullcontext
from itertools import product

import pytest

from promptmill.api.service import Service
from promptmill.batches import lifecycle
from promptmill.core.settings import Settings
from promptmill.ledger import batches, transitions
from tests.harness.ledger import add_batch, claim, completion, row_ids, write
from tests.harness.waiting import wait_until

LEGAL = {
    "validating": {"in_progress", "failed", "cancelling", "deleting"},
    "in_progress": {"finalizing", "cancelling", "deleting"},
    "finalizing": {"completed", "failed", "expired", "deleting"},
    "cancelling": {"completed", "cancelled", "failed", "deleting"},
    "completed": {"validating", "deleting"},
    "expired": {"validating", "deleting"},
    "cancelled": {"validating", "deleting"},
    "failed": {"validating", "deleting"},
    "deleting": set(),
}


def test_a_batch_makes_the_legal_moves_and_no_other(database):
    batch_id = add_batch(database, 0)
    for earlier, later in product(LEGAL, repeat=2):
        with database.write() as connection:
            batches.set_status_if(connection, batch_id, earlier, LEGAL)
            with nullcontext() if later in LEGAL[earlier] else pytest.raises(lifecycle.IllegalMove):
                lifecycle.enter(connection, batch_id, later)
            assert batches.find(connection, batch_id).status == (later if later in LEGAL[earlier] else earlier)


def test_closing_a_service_ends_its_threads(database, database_url, redis_server):
    before = set(threading.enumerate())
    service = Service(Settings(database_url=database_url, redis_url=redis_server.url))
    assert {"coordinator", "subscriptions"} <= {thread.name for thread in set(threading.enumerate()) - before}
    service.close()
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize(("finished_rows", "status"), [(2, "completed"), (1, "cancelled")])
def test_a_cancel_that_lands_after_the_last_row_cancels_nothing(database, database_url, finished_rows, status):
    batch_id = add_batch(database, 2)
    write(database, batches.change, batch_id, file_rows=2)
    write(
        database,
        transitions.finish,
        [completion(job) for job in claim(database, row_ids(database, batch_id)[:finished_rows])],
    )
    write(database, lifecycle.cancel, write(database, batches.find, batch_id))
    with closing(Service(Settings(database_url=database_url))):
        wait_until(lambda: write(database, batches.find, batch_id).status != "cancelling", "the coordinator")
    ended = write(database, batches.find, batch_id)
    assert (ended.status, lifecycle.can_retry(ended)) == (status, status == "cancelled")
