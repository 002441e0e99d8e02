"""The quality gate: the native precisions against fp32, on the real model."""

from pathlib import Path

import numpy as np
import pytest

from promptmill.core.engine_settings import EngineSettings
from promptmill.worker.engine.scoring import Scorer
from tests.worker.engine.driving import SMOL

PROSE_AND_CODE = [(Path(__file__).parent / "texts" / name).read_text() for name in ("prose.txt", "code.txt")]
WINDOW_TOKENS = 512


def log_probabilities(windows, **settings):
    scorer = Scorer(EngineSettings(model=SMOL, **settings))
    logits = np.array([row.copy() for window in windows for row in scorer.logits(window[:-1])])
    logits -= logits.max(axis=1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


@pytest.fixture(scope="module")
def windows(smol_engine):
    return [smol_engine.vocabulary.encode(text)[:WINDOW_TOKENS] for text in PROSE_AND_CODE]


@pytest.fixture(scope="module")
def reference(windows):
    return log_probabilities(windows, precision="fp32")


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_close_to_fp32(windows, reference, precision):
    native = log_probabilities(windows, precision=precision)
    targets = np.concatenate([window[1:] for window in windows])
    mean_kl = (np.exp(reference) * (reference - native)).sum(axis=1).mean()
    perplexity_ratio = np.exp((reference - native)[range(len(targets)), targets].mean())
    print(f"mean KL {mean_kl:.2g}, perplexity ratio {perplexity_ratio:.4f}")
    assert mean_kl <= 0.01
    assert perplexity_ratio == pytest.approx(1, abs=0.01)
