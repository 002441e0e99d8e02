"""A worker's peak memory on the dataset workload, and what --keep-warm and --lock-memory do for a first token.

The second part tells Linux to page the weights out, as it would under memory pressure, and then idles.

    python -m benchmarks.speed.memory
"""

import ctypes
import mmap
import statistics
import time
from pathlib import Path

from benchmarks.speed.bare_engine import generate
from promptmill.cli.bench.drive import fresh_service, run_workload
from promptmill.cli.bench.workloads import WORKLOADS
from promptmill.core.settings import Settings
from promptmill.worker.engine.engine import LanguageEngine
from promptmill.worker.engine.idling import KEEP_WARM_EVERY_S
from promptmill.worker.engine.loading import load_runner, open_model

SETTINGS = Settings(model="HuggingFaceTB/SmolLM2-135M-Instruct")
MADV_PAGEOUT = 21
ROUNDS = 3


def peak_mb() -> float:
    with fresh_service(SETTINGS) as client:
        run_workload(client, SETTINGS.model, WORKLOADS["dataset"])
        status = Path(f"/proc/{client.get('/v1/workers')['data'][0]['pid']}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def first_token_ms(settings: Settings) -> float:
    model, text = open_model(settings)
    runner = load_runner(model, text, settings)
    engine = LanguageEngine(runner, text, model.source, settings)
    times_s = []
    for number in range(ROUNDS + 1):
        started = time.perf_counter()
        generate(engine, [{"prompt": f"{number}. Name a river.", "max_tokens": 1}])
        times_s.append(time.perf_counter() - started)
        low = min(array.ctypes.data for array in runner.ops.resident[1:])  # the packed file; the first is the embedding
        size = sum(array.nbytes for array in runner.ops.resident[1:])
        ctypes.CDLL(None).madvise(ctypes.c_void_p(low - low % mmap.PAGESIZE), ctypes.c_size_t(size), MADV_PAGEOUT)
        time.sleep(KEEP_WARM_EVERY_S + 0.1)
        engine.idle()
    return 1000 * statistics.median(times_s[1:])


def main() -> None:
    print(f"peak memory of the worker, KV pages included: {peak_mb():.0f} MB")
    for flag in ("", "keep_warm", "lock_memory"):
        settings = SETTINGS.replace(**{flag: True} if flag else {})
        print(f"first token after a page-out, {flag or 'by default'}: {first_token_ms(settings):.0f} ms")


if __name__ == "__main__":
    main()
