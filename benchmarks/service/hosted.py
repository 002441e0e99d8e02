"""How much of a provider's quota a batch uses, without being told it. Near its end, the worker is killed."""

import os
import signal
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import click
import psutil

from benchmarks.service.common import conclude
from tests.harness.provider import Bucket, MockProvider, prompt_of
from tests.harness.service import Service
from tests.harness.waiting import wait_until

WARM_S, MEASURED_S, AFTER_S = 5, 20, 3
RECIPE = {"steps": [{"generate": {"into": "answer", "prompt": "Say {{ number }}."}}]}


@click.command(help=__doc__)
@click.option("--rate", default=200, help="The quota, in requests a second.")
@click.option("--burst-s", default=1.0, help="How many seconds of the quota can be saved up.")
@click.option("--latency-s", default=0.2, help="How long an answer takes.")
@click.option("--retry-after", default="1", help="The header of a refusal. Empty leaves it out.")
def main(rate, burst_s, latency_s, retry_after):
    quota, rows = Bucket(rate, rate * burst_s), rate * (WARM_S + MEASURED_S + AFTER_S)
    with (
        MockProvider(key=None, latency_s=latency_s, quota=quota, retry_after=retry_after) as mock,
        tempfile.TemporaryDirectory(prefix="promptmill-") as folder,
        closing(Service(Path(folder), model="mock:m", provider=f"mock={mock.url}")) as service,
    ):
        worker = psutil.Process(service.workers()[0]["pid"])
        idle_cpu_s = sum(worker.cpu_times()[:2])
        batch_id = service.submit_recipe(RECIPE, ({"number": number} for number in range(rows)))
        began = wait_until(lambda: mock.seen, "the first request")[0].at
        time.sleep(WARM_S + MEASURED_S)
        cpu_ms = 1000 * (sum(worker.cpu_times()[:2]) - idle_cpu_s) / len(mock.seen)
        killed_at = time.monotonic()
        os.kill(worker.pid, signal.SIGKILL)
        counts = service.batch_result(batch_id, timeout_s=600)["request_counts"]

    def share(first_s, last_s):
        return sum(first_s <= one.at - began < last_s for one in mock.accepted) / (rate * (last_s - first_s))

    held, refused = share(WARM_S, WARM_S + MEASURED_S), len(mock.seen) - len(mock.accepted)
    print(f"{held:.1%} of {rate} requests/s over {MEASURED_S} s; with the start, {share(0, WARM_S + MEASURED_S):.1%}")
    print(f"{refused} of {len(mock.seen):,} requests were refused. The worker took {cpu_ms:.1f} ms of CPU for each.")
    times = Counter(prompt_of(one.body) for one in mock.accepted)
    again = [one.at + latency_s for one in mock.accepted if one.at < killed_at and times[prompt_of(one.body)] > 1]
    waited_s = [killed_at - answered_at for answered_at in again if answered_at < killed_at]
    print(f"The kill had {len(again)} sent again: {len(again) - len(waited_s)} that the server still held, and")
    print(f"{len(waited_s)} that it had answered up to {1000 * max(waited_s, default=0):.0f} ms before.")
    conclude({"90% of the quota": held >= 0.9, "every row answered": counts["completed"] == rows})


if __name__ == "__main__":
    main()
