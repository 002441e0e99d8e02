"""Measures embeddings side by side: through the whole service, and with OpenVINO and ONNX Runtime in 8 bits.

The peers are called in-process, each at the fastest settings that it finds on a sample. It fails if Promptmill's lead
over the faster one is below a workload's target. The first run also converts the models, which takes a few minutes.

    python -m benchmarks.speed.embeddings --peers FOLDER
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from random import Random
from typing import NamedTuple

from tokenizers import Tokenizer

from benchmarks.speed.peers import Measure
from benchmarks.speed.side_by_side import run_rounds
from promptmill.cli.bench.drive import fresh_service, run_workload
from promptmill.cli.bench.workloads import Body, Workload, embed_texts
from promptmill.core.settings import Settings
from promptmill.models.encoders.encoder import load_encoder
from promptmill.models.packed_folder import packed_folder
from promptmill.models.source import resolve_model


class Case(NamedTuple):
    model: str
    rows: int
    target: float  # times the faster peer's speed
    tokens: int = 0  # of every text, in place of about 50


CASES = {
    "embed": Case("sentence-transformers/all-MiniLM-L6-v2", 1024, 1.5),
    "embed-256": Case("sentence-transformers/all-MiniLM-L6-v2", 192, 1.3, tokens=256),
    "embed-mpnet": Case("sentence-transformers/all-mpnet-base-v2", 128, 1.3),
}
PEERS = ("openvino", "onnxruntime")
_SLOWER_PEER_SHARE = 0.85  # of the faster one's speed, below which it has only one round


def workload_of(case: Case, rows: int, seed: int) -> Workload:
    texts = embed_texts(rows, seed)
    if case.tokens:
        tokenizer, passages = Tokenizer.from_pretrained(case.model), embed_texts(rows * case.tokens // 16, seed)
        tokenizer.enable_truncation(case.tokens)
        joined = [" ".join(passages[row::rows]) for row in range(rows)]
        texts = [text[: max(end for _, end in tokenizer.encode(text).offsets)] for text in joined]

    def body(_: Random, row: int) -> Body:
        return {"input": texts[row]}

    return Workload(rows, body, unit="texts")


def texts_of(workload: Workload) -> list[str]:
    return [body["input"] for body in workload.bodies()]


@contextmanager
def service(settings: Settings) -> Iterator[Measure]:
    with fresh_service(settings) as client:
        yield lambda workload: run_workload(client, settings.model, workload).tokens_per_s


def bare(settings: Settings, threads: int) -> Measure:
    source, folder = resolve_model(settings.model, None, settings.cache_dir), packed_folder(settings.cache_dir)
    encoder = load_encoder(source, settings.precision, settings.kernel, threads, folder)

    def measure(workload: Workload) -> float:
        texts, started = texts_of(workload), time.perf_counter()
        return len(encoder.run(encoder.tokenize(texts))) / (time.perf_counter() - started)

    return measure


@contextmanager
def peer(name: str, folder: Path, model: str, threads: int, sample: Workload) -> Iterator[Measure]:
    command = [folder / "encoder-venv/bin/python", Path(__file__).with_name("embedding_peer.py")]
    command += [name, model, folder, str(threads)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def answer(workload: Workload) -> str:
            print(json.dumps(texts_of(workload)), file=process.stdin, flush=True)
            return process.stdout.readline().strip() or sys.exit(f"{name} has ended.")

        print(f"  {name}: {answer(sample)}", flush=True)
        yield lambda workload: workload.rows / float(answer(workload))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", type=Path, default=Path("peers"), help="the folder of install_encoder_peers.sh")
    parser.add_argument("--workloads", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies each workload's number of texts")
    parser.add_argument("--bare", action="store_true", help="also measure the encoder without the service")
    arguments = parser.parse_args()
    verdicts = []
    for name in arguments.workloads:
        case = CASES[name]
        settings, rows = Settings(model=case.model), round(case.rows * arguments.scale)
        threads, sample = settings.threads or len(os.sched_getaffinity(0)), workload_of(case, max(12, rows // 2), 0)
        with ExitStack() as stack:
            measures = {"int8": stack.enter_context(service(settings))}
            if arguments.bare:
                measures["bare"] = bare(settings, threads)
            for own in PEERS:
                measures[own] = stack.enter_context(peer(own, arguments.peers.resolve(), case.model, threads, sample))
            rounds = [workload_of(case, rows, seed=10 + number) for number in range(arguments.rounds)]
            medians = run_rounds(name, measures, rounds, _SLOWER_PEER_SHARE)
        verdicts.append((name, medians["int8"] / max(medians[own] for own in PEERS), case.target))
    for name, lead, target in verdicts:
        print(f"{'pass' if lead >= target else 'FAIL'} {name}: {lead:.2f} times the faster peer, against {target}")
    sys.exit(any(lead < target for _, lead, target in verdicts))


if __name__ == "__main__":
    main()
