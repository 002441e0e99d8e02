"""Holds each family of encoders, on real weights, to the quality gate against sentence-transformers.

TEXT_FILE has a text on each line, and a cross-encoder gets neighbouring lines as pairs. Long ones are truncated.
It needs the folder of install_encoder_peers.sh, where it also keeps the reference's results. A missed gate fails it.

    python -m benchmarks.quality.encoders TEXT_FILE --peers FOLDER
"""

import argparse
import hashlib
import json
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np

from promptmill.core.engine_settings import EngineSettings
from promptmill.models.encoders.encoder import load_encoder
from promptmill.models.encoders.recognition import Task, encoder_task
from promptmill.models.encoders.tokens import Text
from promptmill.models.packed_folder import packed_folder
from promptmill.models.source import resolve_model

MODELS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "intfloat/e5-small-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "ibm-granite/granite-embedding-small-english-r2",
    "sentence-transformers/all-mpnet-base-v2",
    "FacebookAI/xlm-roberta-base",
]
LEAST_MEAN_COSINE, LEAST_COSINE = 0.998, 0.99
MOST_MEAN_PROBABILITY_ERROR = 0.01
LEAST_SCORE_CORRELATION = 0.998


def reference(peers: Path, model: str, task: Task, texts: list[Text]) -> np.ndarray:
    listed = json.dumps(texts).encode()
    kept = peers / f"{Path(model).name}.{hashlib.sha256(listed).hexdigest()[:8]}.npy"
    if not kept.exists():
        script = Path(__file__).with_name("encoder_reference.py")
        subprocess.run([peers / "encoder-venv/bin/python", script, model, task, kept], input=listed, check=True)
    return np.load(kept)


def judged(task: Task, ours: np.ndarray, exact: np.ndarray) -> tuple[bool, str]:
    ours, exact = ours.astype(np.float64), exact.astype(np.float64)
    errors = np.abs(ours - exact).max(axis=1)
    distance = f"off by {errors.mean():.4f}, at most {errors.max():.4f}"
    if task == "embed":
        lengths, exact_lengths = np.linalg.norm(ours, axis=1), np.linalg.norm(exact, axis=1)
        cosines = (ours * exact).sum(axis=1) / (lengths * exact_lengths)
        passes = cosines.mean() >= LEAST_MEAN_COSINE and cosines.min() >= LEAST_COSINE
        same_length = np.allclose(lengths, exact_lengths, rtol=0.05)
        return passes and same_length, f"cosine: mean {cosines.mean():.5f}, least {cosines.min():.5f}"
    if task == "classify":
        agreeing = (ours.argmax(axis=1) == exact.argmax(axis=1)).sum()
        summary = f"same class for {agreeing} of {len(ours)}; probabilities {distance}"
        return errors.mean() <= MOST_MEAN_PROBABILITY_ERROR, summary
    correlation = np.corrcoef(ours[:, 0], exact[:, 0])[0, 1]
    summary = f"correlation {correlation:.5f}; scores {distance}"
    return correlation >= LEAST_SCORE_CORRELATION and errors.mean() <= exact.std() / 10, summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("texts", type=Path)
    parser.add_argument("--peers", type=Path, default=Path("peers"))
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--precisions", nargs="+", default=["int8"], choices=["int8", "bf16", "fp32"])
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    lines, settings, failures = arguments.texts.read_text().splitlines(), EngineSettings(), 0
    for model in arguments.models:
        source = resolve_model(model, None, settings.cache_dir)
        task = encoder_task(source)
        texts: list[Text] = list(pairwise(lines)) if task == "score" else list(lines)
        exact = reference(arguments.peers, model, task, texts)
        for precision in arguments.precisions:
            encoder = load_encoder(
                source, precision, settings.kernel, arguments.threads, packed_folder(settings.cache_dir)
            )
            passes, summary = judged(task, encoder.run(list(map(encoder.truncated, encoder.tokenize(texts)))), exact)
            failures += not passes
            print(f"{'pass' if passes else 'FAIL'} {model}, {precision} on {encoder.kernel}: {summary}", flush=True)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
