"""Digests the results of the models that `writing` wrote. It needs no torch, so an emulated Python can run it."""

import hashlib
import json
import tempfile
from importlib.util import find_spec
from pathlib import Path

from promptmill.models.encoders.encoder import load_encoder
from promptmill.models.source import resolve_model
from tests.worker.engine.driving import engine_for, generate, watch_logits

STORED = Path(__file__).with_name("stored.txt")
_TEXT = "The cat sat on my card, and was charged twice for it in the winter of 1987. "
_SAMPLED = {"temperature": 0.9, "logprobs": 5, "ignore_eos": True, "max_tokens": 4}
_PENALTIES = {"repetition_penalty": 1.3, "frequency_penalty": 0.7, "presence_penalty": 0.1, "logit_bias": {"70": 2.7}}
_LABELS = ["no", "not", "none", "yes", "yesterday"]
_TRYING_KERNELS = ("wide", "long", "gguf-Q8_0", "gguf-Q4_0")
_REQUESTS = {
    # The first passes the tiny models' windows, and the length at which their rotary positions change.
    "text": [{"prompt": list(range(5, 250, 5)), **_SAMPLED}, {"prompt": [9, 8, 7], **_SAMPLED, "max_tokens": 2}],
    "long": [{"prompt": _TEXT * 5, **_SAMPLED}],
    "choosing": [
        {"prompt": "a", **_SAMPLED, "max_tokens": 8, **_PENALTIES},
        {"prompt": "b", **_SAMPLED, "n": 3, "top_k": 40, "top_p": 0.8, "min_p": 0.05},
        {"prompt": "c", **_SAMPLED, "top_p": 0.9},
        {"prompt": "d", **_SAMPLED, "temperature": 0},
        {"prompt": "e", "regex": "[a-m]{5}", "temperature": 1, "logprobs": 2},
        {"prompt": "f", "questions": [{"text": "?", "labels": _LABELS}]},
        {"prompt": "g", "choices": _LABELS, "temperature": 3, "n": 3},
        {"prompt": "h", "choices": _LABELS, "temperature": 3, "top_p": 0.9, "logprobs": 1},
    ],
}


def cases_in(root, turn=None):
    """By `NAME/PRECISION`. With `turn`, a model has only one precision, unless it is there to try the kernels."""
    cases = {}
    for number, (name, case) in enumerate(json.loads((root / "cases.json").read_text()).items()):
        precisions = ["int8", "bf16"] if case["kind"] == "encoder" else ["int8", "int4", "bf16"]
        if turn is not None and name not in _TRYING_KERNELS:
            precisions = [precisions[(number + turn) % len(precisions)]]
        cases |= {f"{name}/{precision}": case | {"precision": precision} for precision in precisions}
    return cases


def digests_of(case, kernel):
    settings = dict(case)
    kind, without_torch = settings.pop("kind"), settings.pop("without_torch", None)
    if without_torch and not find_spec("torch"):
        settings["model"] = without_torch
    with tempfile.TemporaryDirectory() as cache:  # packing is under test too
        settings |= {"kernel": kernel, "cache_dir": Path(cache)}
        results = _encoded(**settings) if kind == "encoder" else _generated(_REQUESTS[kind], settings)
    return " ".join(f"{name}={hashlib.sha256(data).hexdigest()[:12]}" for name, data in results.items())


def stored_digests():
    return dict(line.split(" ", 1) for line in STORED.read_text().splitlines())


def differences(cases, kernel):
    stored, found = stored_digests(), {name: digests_of(case, kernel) for name, case in cases.items()}
    return [
        f"{name} on {kernel}: {own}, not {stored.get(name)}" for name, own in found.items() if own != stored.get(name)
    ]


def _generated(requests, settings):
    engine = engine_for(kv_memory="16MiB", speculate=0, **settings)
    logits = watch_logits(engine)
    outcomes = generate(engine, [request | {"seed": seed} for seed, request in enumerate(requests, 1)])
    choices = [choice for outcome in outcomes for choice in outcome.choices]
    return {
        "logits": b"".join(logits[draw].tobytes() for draw in sorted(logits)),
        "tokens": json.dumps([[own.token_ids, own.text] for own in choices]).encode(),
        "logprobs": json.dumps([[own.logprobs, own.label_logprobs, own.label_mass] for own in choices]).encode(),
    }


def _encoded(model, precision, kernel, cache_dir):
    encoder = load_encoder(resolve_model(model, None, cache_dir), precision, kernel, 1, cache_dir)
    results = encoder.run(encoder.tokenize([_TEXT, "a dog", ("my query", "a passage")]))
    return {"vectors": results.tobytes() + encoder.combined(results).tobytes()}
