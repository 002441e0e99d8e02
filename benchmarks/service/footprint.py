"""What a service with a real model costs while it idles, and how soon a worker with cached weights is ready."""

import statistics
import time

import click
import psutil

from benchmarks.service.common import conclude, database_option, running_service
from promptmill.core.process.logs import READY
from tests.harness.processes import PROMPTMILL, Process
from tests.harness.service import SMOL_MODEL
from tests.harness.waiting import wait_until

IDLE_S = 20
STARTS = 5


def cpu_s(process):
    return sum(process.cpu_times()[:2])


def seconds_to_start(running, log_path):
    """Starts another worker like the running one."""
    began = time.monotonic()
    worker = Process([*PROMPTMILL, "worker"], log_path, env=running.environ())
    try:
        wait_until(lambda: READY in worker.log, "the worker")
        return time.monotonic() - began
    finally:
        worker.stop()


@click.command(help=__doc__)
@database_option
def main(database):
    with running_service(database, model=SMOL_MODEL, threads=None, kv_memory="2GiB") as service:
        service.generate(prompt="hello", max_tokens=8)
        time.sleep(3)
        before = {process: cpu_s(process) for process in service.process.family()}
        time.sleep(IDLE_S)
        idle = sum(cpu_s(process) - then for process, then in before.items()) / IDLE_S
        running, log_path = psutil.Process(service.workers()[0]["pid"]), service.settings.data_dir.with_name("log")
        start_s = statistics.median(seconds_to_start(running, log_path) for _ in range(STARTS))
    print(f"{database}: idle, {idle:.2%} of a core; a warm worker is ready in {start_s:.2f} s (median of {STARTS})")
    conclude({"idle under 2% of a core": idle < 0.02, "ready within 3 s": start_s <= 3})


if __name__ == "__main__":
    main()
