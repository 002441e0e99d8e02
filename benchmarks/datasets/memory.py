"""Peak memory with 10,000 rows and with a million: of each reader and writer, or with --whole-run of `promptmill run`.

python -m benchmarks.datasets.memory [--rows N] [--whole-run] [FORMAT...]
"""

import argparse
import gzip
import multiprocessing
import resource
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from promptmill.files.writer import write_rows
from promptmill.pipeline.dataset import DatasetSpec
from promptmill.pipeline.translation import check_dataset
from tests.harness.processes import PROMPTMILL, environment
from tests.tiny_models import write_tiny_llama

FEW_ROWS = 10_000
FORMATS = ("jsonl", "json", "csv", "csv.gz", "parquet", "xlsx")
TEMPLATE = "{{ topic }} for {{ audience }}"


def write(path: Path, rows: int) -> None:
    made = ({"id": f"{number:07}", "topic": f"topic {number}", "audience": "all"} for number in range(rows))
    with (gzip.open if path.suffix == ".gz" else open)(path, "wb") as stream:
        write_rows(stream, path.suffixes[0][1:], made)


def read(path: Path, rows: int) -> None:
    report = check_dataset(DatasetSpec(template=TEMPLATE), path, path.name)
    assert report.summary.rows == rows, report.errors


def measured(step: Callable[[Path, int], None], path: Path, rows: int) -> tuple[float, float]:
    step(path, rows)
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime


def in_new_process(*arguments: Any) -> tuple[float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measured, *arguments).result()


def peaks_of_run(arguments: list[str], folder: Path) -> Counter[str]:
    """The peak resident MiB of each kind of process."""
    peaks: Counter[str] = Counter()
    with psutil.Popen([*PROMPTMILL, *arguments], cwd=folder, env=environment()) as run:
        while run.poll() is None:
            with suppress(psutil.Error):
                for process in (run, *run.children(recursive=True)):
                    kind = next((word for word in ("run", "api", "worker") if word in process.cmdline()), "other")
                    peaks[kind] = max(peaks[kind], process.memory_info().rss >> 20)
            time.sleep(0.1)
        if run.returncode:
            raise subprocess.CalledProcessError(run.returncode, "promptmill run")
    return peaks


def whole_run(folder: Path, rows: int) -> Counter[str]:
    """While a tiny model gives every row one token."""
    write(folder / "in.csv", rows)
    flags = ["--template", TEMPLATE, "--raw", "--max-tokens", "1", "--threads", "1", "--kv-memory", "16MiB"]
    places = ["--model", str(write_tiny_llama(folder / "model")), "--data-dir", "data"]
    peaks = peaks_of_run(["run", "in.csv", "-o", "out.jsonl", *flags, *places], folder)
    with (folder / "out.jsonl").open() as lines:
        assert sum(1 for _ in lines) == rows
    shutil.rmtree(folder / "data")
    return peaks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=FORMATS)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--whole-run", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if options.whole_run:
            few, many = whole_run(Path(name), FEW_ROWS), whole_run(Path(name), options.rows)
            for kind in few:
                print(f"{kind}: {few[kind]} MiB, then {many[kind]} MiB ({many[kind] / few[kind]:.2f}x)")
            return
        for file_format in options.formats:
            few_path, many_path = Path(name, f"few.{file_format}"), Path(name, f"many.{file_format}")
            for step in (write, read):
                few_mib, _ = in_new_process(step, few_path, FEW_ROWS)
                many_mib, cpu_s = in_new_process(step, many_path, options.rows)
                growth = f"{few_mib:.0f} MiB, then {many_mib:.0f} MiB ({many_mib / few_mib:.2f}x)"
                print(f"{step.__name__} {file_format}: {growth} in {cpu_s:.0f} s of CPU", flush=True)


if __name__ == "__main__":
    main()
