"""A service with two workers, and the things that can go wrong with it.

Each fault returns once it is over. It returns whether it disturbed work, unless it is in FORCE_A_RERUN, for which the
rows' attempts show that.
"""

import os
import signal
import time
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import chain

import httpx
import psutil
from sqlalchemy import select

from promptmill.core.records import Variant
from promptmill.ledger.database import UNAVAILABLE
from promptmill.ledger.tables import in_state, jobs
from promptmill.queueing.broker import TASK_NAME, bulk_queue, interactive_queue, make_celery
from tests.harness.disk import Disk
from tests.harness.locks import holds_write_lock
from tests.harness.processes import free_port, is_alive
from tests.harness.servers import PostgresServer, RedisServer
from tests.harness.service import Service
from tests.harness.trial import STREAMED, TrialWithRecipe
from tests.harness.waiting import wait_until

WORKERS = 2


class Rig:
    def __init__(self, folder, model, kind, trial=TrialWithRecipe):
        self._new_trial = trial
        self.rescues_s = {"killed": [], "frozen": []}
        with ExitStack() as stack:
            self.disk = stack.enter_context(closing(Disk()))
            self.redis = RedisServer(folder)
            stack.callback(self.redis.kill)
            self.postgres = PostgresServer(parent=self.disk.path) if kind == "postgres" else None
            if self.postgres:
                stack.callback(self.postgres.remove)
            self.service = Service(
                folder,
                model=model,
                workers=WORKERS,
                max_batch=8,
                port=free_port(),
                data_dir=self.disk.path / "data",
                redis_url=self.redis.url,
                database_url=self.postgres and self.postgres.new_database(),
            )
            stack.callback(self.service.close)
            self.undisturbed = self.begin().results()
            self.close = stack.pop_all().close

    def begin(self):
        self.trial = self._new_trial(self.service, self.service.database)
        return self.trial

    def wait_until_whole(self):
        def whole():
            with suppress(httpx.TransportError):
                if self.service.http.get("/ready").is_success:
                    return len(self.live_workers()) == WORKERS
            return False

        self.service.process.wait_for(whole, "the service to be whole again")

    def live_workers(self):
        """Their processes, by worker id. The API also lists a dead worker until its lease ends."""
        children = {child.pid: child for child in self.service.process.family() if is_alive(child)}
        return {worker["id"]: children[worker["pid"]] for worker in self.service.workers() if worker["pid"] in children}

    def busiest_worker(self):
        held = self.trial.running_rows()
        return max(self.live_workers().items(), key=lambda worker: len(held.get(worker[0], ())))

    def api_processes(self):
        """gunicorn's master, then its worker."""
        children = psutil.Process(self.service.process.pid).children()
        [master] = [child for child in children if is_alive(child) and "api" in child.cmdline()]
        return [master, *master.children()]

    def queues(self):
        """The bulk one, then the interactive one."""
        worker = self.service.workers()[0]
        variant = Variant(*(worker[name] for name in Variant._fields))
        return bulk_queue(variant), interactive_queue(variant.model)

    def freeze(self, process):
        """Between its transactions."""
        with self.service.database.write():
            _suspend(process)

    def wait_for_rescue(self, worker_id, cause):
        began = time.monotonic()

        def rescued():
            with suppress(*UNAVAILABLE), self.service.database.read() as connection:
                its_rows = select(jobs.c.id).where(in_state("running"), jobs.c.worker_id == worker_id)
                return not connection.execute(its_rows).first()

        wait_until(rescued, "the worker's rows to be requeued")
        self.rescues_s[cause].append(time.monotonic() - began)


def _suspend(process):
    """Until its last thread has stopped, that thread could still take a lock."""

    def has_stopped():
        with suppress(psutil.NoSuchProcess):  # a thread has ended
            return all(psutil.Process(thread.id).status() == psutil.STATUS_STOPPED for thread in process.threads())

    process.suspend()
    wait_until(has_stopped, "every thread to stop", every_s=0.001)


def _end(processes, number=signal.SIGKILL):
    for process in processes:
        process.send_signal(number)
    _wait_for_end(processes)


def _wait_for_end(processes):
    wait_until(lambda: not any(map(is_alive, processes)), "the processes to end")


def kill_a_worker(rig, chance):
    worker_id, process = rig.busiest_worker()
    process.kill()
    rig.wait_for_rescue(worker_id, "killed")
    _wait_for_end([process])


def kill_all_workers(rig, chance):
    _end(rig.live_workers().values())


def terminate_a_worker(rig, chance):
    _end([rig.busiest_worker()[1]], signal.SIGTERM)


def freeze_a_worker_past_its_lease(rig, chance):
    worker_id, process = rig.busiest_worker()
    rig.freeze(process)
    rig.wait_for_rescue(worker_id, "frozen")
    process.resume()


def freeze_a_worker_inside_a_transaction(rig, chance):
    process = rig.busiest_worker()[1]

    def caught():
        _suspend(process)
        return holds_write_lock(process, rig.service.database) or process.resume()

    has_work = partial(rig.trial.has_rows, "pending", "sent", "running")
    wait_until(lambda: caught() or not has_work(), "the worker to be in a transaction", every_s=0.001)
    time.sleep(chance.uniform(3.5, 5))  # past every lease
    was_held_up = has_work()
    process.resume()
    return was_held_up


def cancel_during_a_rescue(rig, chance):
    def frozen_in_mid_job():
        job_id = rig.service.submit(**STREAMED)
        next(rig.service.stream(job_id))
        job = rig.service.get(f"/v1/jobs/{job_id}")
        process = rig.live_workers()[job["worker"]]
        rig.freeze(process)
        return (job, process) if rig.service.get(f"/v1/jobs/{job_id}")["status"] == "running" else process.resume()

    job, process = wait_until(frozen_in_mid_job, "a job to be caught running")
    rig.service.post(f"/v1/jobs/{job['id']}/cancel")
    ended = rig.service.result(job["id"])
    process.resume()
    assert (ended["status"], ended["attempt"]) == ("cancelled", job["attempt"])
    rig.wait_until_whole()
    assert rig.service.result(job["id"]) == ended
    return ended["status"] != job["status"]


def kill_the_api(rig, chance):
    doomed = rig.api_processes()[chance.choice([0, 1]) :]
    doomed[0].kill()
    _wait_for_end(doomed)
    rig.wait_until_whole()
    return rig.trial.stream_breaks > 0


def kill_the_supervisor(rig, chance):
    family = rig.service.process.family()
    family[0].kill()
    _wait_for_end(family)
    rig.service.process.popen.wait()
    rig.service.process.start()


def terminate_the_service(rig, chance):
    assert rig.service.process.stop() == 0
    rig.service.process.start()


def kill_redis(rig, chance):
    rig.redis.kill()
    time.sleep(chance.uniform(0, 1))
    were_stranded = rig.trial.has_rows("sent")
    rig.redis.start()
    return were_stranded


def flush_redis(rig, chance):
    queue = rig.queues()[0]  # the workers often have it empty for a moment
    wait_until(lambda: rig.redis.client.llen(queue) or not rig.trial.has_rows("pending"), every_s=0.001)
    messages, _ = rig.redis.client.pipeline().llen(queue).flushall().execute()
    return messages > 0


def freeze_redis(rig, chance):
    rig.redis.freeze()
    time.sleep(chance.uniform(2.1, 5))  # past the clients' timeout
    were_held_up = rig.trial.has_rows("pending", "sent")
    rig.redis.thaw()
    return were_held_up


def deliver_messages_twice(rig, chance):
    with rig.service.database.read() as connection:
        delivered = select(jobs.c.id).where(jobs.c.batch_id == rig.trial.batch_id, jobs.c.state != "pending")
        messages = [connection.scalars(delivered).all(), [rig.trial.job_id]]
    with make_celery(rig.redis.url, fail_fast=True) as celery:
        for queue, job_ids in zip(rig.queues(), messages, strict=True):
            for _ in range(WORKERS):
                celery.send_task(TASK_NAME, (job_ids,), queue=queue)
    return not set(messages[0]).isdisjoint(chain(*rig.trial.running_rows().values()))


def restart_postgres(rig, chance):
    rig.postgres.stop(chance.choice([signal.SIGINT, signal.SIGQUIT]))  # a fast shutdown, or a crash
    stopped_at = time.time()
    time.sleep(chance.uniform(0, 1))
    rig.postgres.start()
    return rig.trial.had_rows_running_at(stopped_at)


def fill_the_disk(rig, chance):
    def refusal():
        noise = {"file": ("noise.jsonl", os.urandom(2**21))}
        response = rig.service.http.post("/v1/files", data={"purpose": "batch"}, files=noise)
        return None if response.is_success else response.status_code

    with rig.disk.full():
        assert wait_until(refusal, "a write to fail") == 503
        full_at = time.time()
        time.sleep(chance.uniform(0.5, 1.5))
    if rig.postgres:  # it stops by itself when it cannot write its log
        rig.postgres.crash()
        rig.postgres.start()
    return rig.trial.had_rows_running_at(full_at)


FAULTS = [
    kill_a_worker,
    kill_all_workers,
    terminate_a_worker,
    freeze_a_worker_past_its_lease,
    freeze_a_worker_inside_a_transaction,
    cancel_during_a_rescue,
    kill_the_api,
    kill_the_supervisor,
    terminate_the_service,
    kill_redis,
    flush_redis,
    freeze_redis,
    deliver_messages_twice,
    restart_postgres,
    fill_the_disk,
]


END_WORKERS = (kill_a_worker, kill_all_workers, terminate_a_worker, kill_the_supervisor, terminate_the_service)
FORCE_A_RERUN = (*END_WORKERS, freeze_a_worker_past_its_lease)


def strike(rig, fault, chance):
    """The supervisor would hide a worker that died of another part's fault, so that is checked too."""
    workers = [child for child in rig.service.process.family() if is_alive(child) and "worker" in child.cmdline()]
    disturbed = fault(rig, chance)
    rig.wait_until_whole()
    assert fault in END_WORKERS or all(map(is_alive, workers)), rig.service.log
    return disturbed


def can_suffer(rig, fault):
    return {restart_postgres: bool(rig.postgres), fill_the_disk: rig.disk.can_fill}.get(fault, True)
