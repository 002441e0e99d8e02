"""The mean KL from fp32 and the size of `int4`, and of llama.cpp's Q4_K_M on the same tokens.

It needs the folder of install_peers.sh, where it also keeps the slow results: llama.cpp's and those in fp32.

    python -m benchmarks.quality.int4 TEXT_FILE --peers FOLDER
"""

import argparse
import hashlib
import subprocess
from pathlib import Path

import numpy as np

from promptmill.core.engine_settings import EngineSettings
from promptmill.models.packed_folder import packed_folder
from promptmill.models.source import resolve_model
from promptmill.worker.engine.scoring import Scorer

WINDOW_TOKENS = 512
SCORED = slice(WINDOW_TOKENS // 2, WINDOW_TOKENS - 1)  # as llama-perplexity has it


def read_llama_logprobs(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The windows' tokens, and the log-probabilities. The file lifts the least of those, which only lowers its KL."""
    _, vocabulary, windows = np.fromfile(path, np.int32, 3, offset=8)
    token_ids = np.fromfile(path, np.int32, windows * WINDOW_TOKENS, offset=20)
    row = np.dtype([("scale", "f4"), ("least", "f4"), ("levels", "u2", vocabulary + vocabulary % 2)])
    rows = np.fromfile(path, row, offset=20 + token_ids.nbytes)
    return token_ids.reshape(windows, -1), rows["levels"][:, :vocabulary] * rows["scale"][:, None] + rows["least"][
        :, None
    ]


def logprobs(settings: EngineSettings, windows: np.ndarray) -> np.ndarray:
    scorer = Scorer(settings)
    logits = np.concatenate([[row.copy() for row in scorer.logits(window.tolist())][SCORED] for window in windows])
    logits -= logits.max(axis=1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path)
    parser.add_argument("--peers", type=Path, default=Path("peers"))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--windows", type=int, default=6)
    arguments = parser.parse_args()
    settings = EngineSettings(model=arguments.model, precision="int4")
    gguf = arguments.peers / f"{Path(arguments.model).name}.Q4_K_M.gguf"
    kept = f"{gguf}.{hashlib.sha256(arguments.text.read_bytes()).hexdigest()[:8]}.{arguments.windows}"

    if not Path(f"{kept}.logits").exists():
        command = [arguments.peers / "llama.cpp/build/bin/llama-perplexity", "-m", gguf, "-f", arguments.text]
        options = ["-c", WINDOW_TOKENS, "--chunks", arguments.windows, "-t", settings.threads or -1]
        subprocess.run([*command, *map(str, options), "--kl-divergence-base", f"{kept}.logits"], check=True)
    windows, theirs = read_llama_logprobs(Path(f"{kept}.logits"))
    if not Path(f"{kept}.npy").exists():
        np.save(f"{kept}.npy", logprobs(settings.model_copy(update={"precision": "fp32"}), windows))
    exact, ours = np.load(f"{kept}.npy"), logprobs(settings, windows)

    commit = resolve_model(settings.model, settings.revision, settings.cache_dir).commit
    files = packed_folder(settings.cache_dir).glob(f"{commit}-int4-*.weights")
    packed = max(files, key=lambda path: path.stat().st_mtime)
    for name, found, file in (("Q4_K_M", theirs, gguf), ("int4", ours, packed)):
        kl = (np.exp(exact) * (exact - found)).sum(axis=1)
        error = kl.std() / np.sqrt(len(kl))
        print(f"{name:<7} KL {kl.mean():.4f} ± {error:.4f} on {len(kl):,} tokens, {file.stat().st_size / 1e6:,.0f} MB")


if __name__ == "__main__":
    main()
