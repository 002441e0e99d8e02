"""Against llama.cpp itself. PEERS names the folder of benchmarks/speed/install_peers.sh, and then these run."""

import os
import subprocess
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer

from benchmarks.quality.int4 import SCORED, WINDOW_TOKENS, logprobs, read_llama_logprobs
from promptmill.models.gguf.header import read_header
from promptmill.models.gguf.tokenizer import Tokens
from promptmill.models.readers.weight_files import likely_weight_files
from promptmill.models.source import resolve_repository
from tests.models.families import reference_logits
from tests.models.gguf.families import NAMES, write_convertible
from tests.models.gguf.test_tokenizer import assert_same_ids
from tests.models.running import chat, encode, logits_of, random_ids, settings_for
from tests.worker.engine.test_quality import PROSE_AND_CODE

PEERS = Path(os.environ.get("PEERS", ""))
LLAMA_CPP, PYTHON = PEERS / "llama.cpp", PEERS / "venv/bin/python"
REAL_MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": ["Q8_0", "Q4_0", "Q4_1"],  # its width is no multiple of a Q4_K block
    "ibm-granite/granite-4.0-350m": ["Q4_K_M"],
    "ibm-granite/granite-3.1-1b-a400m-instruct": ["Q4_K_M"],
}
pytestmark = [pytest.mark.skipif("PEERS" not in os.environ, reason="PEERS is not set"), pytest.mark.timeout(900)]


def run(*command):
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("converted")
    originals = {name: write_convertible(folder / name, name) for name in NAMES}
    subprocess.run([PYTHON, Path(__file__).with_name("convert_tiny.py"), LLAMA_CPP, *folder.iterdir()], check=True)
    return folder, originals


@pytest.mark.parametrize("name", NAMES)
def test_every_family_from_its_converter(converted, name):
    folder, originals = converted
    logits = logits_of(folder / f"{name}.gguf", prompt := random_ids(100))
    assert np.abs(logits - reference_logits(originals[name], prompt)[:, : logits.shape[1]]).max() < 1e-3


@pytest.mark.parametrize(
    "name", ["gpt-2", "starcoder", "llama-bpe", "llama-spm", "phi-3", "qwen2", "qwen35", "gemma-4"]
)
def test_its_samples_of_the_original_tokenizers(name):
    path = LLAMA_CPP / f"models/ggml-vocab-{name}.gguf"
    tokenizer = Tokens(read_header([path], name)).tokenizer()
    texts = Path(f"{path}.inp").read_bytes().decode().removesuffix(end := "\n__ggml_vocab_test__\n").split(end)
    for text, line in zip(texts, Path(f"{path}.out").read_text().splitlines(), strict=True):
        if name == "qwen35" and not unicodedata.is_normalized("NFC", text):
            continue  # these samples lack the NFC of transformers' Qwen3_5Tokenizer
        assert tokenizer.encode(text, add_special_tokens=False).ids == list(map(int, line.split())), repr(text)


def real_file(model, kind):
    """It is kept among the peers."""
    path = PEERS / f"{Path(model).name}.{kind}.gguf"
    if path.exists():
        return path
    partial = path.with_suffix(".partial")
    if kind == "bf16":
        source = resolve_repository(model)
        for file in (*likely_weight_files(source), "tokenizer.json", "tokenizer_config.json"):
            source.path(file)
        run(PYTHON, LLAMA_CPP / "convert_hf_to_gguf.py", source.folder, "--outtype", kind, "--outfile", partial)
    else:
        run(LLAMA_CPP / "build/bin/llama-quantize", real_file(model, "bf16"), partial, kind, 1)
    return partial.rename(path)


@pytest.mark.parametrize("model", REAL_MODELS)
def test_real_tokenizers(model):
    request = chat("Héllo  123", "Hi.", "Why?", system="Be brief.")
    (token_ids, text), (original_ids, original) = encode(real_file(model, "bf16"), request), encode(model, request)
    assert token_ids == original_ids
    assert text.end_token_ids >= original.end_token_ids
    assert_same_ids(text.vocabulary.tokenizer, Tokenizer.from_str(resolve_repository(model).text("tokenizer.json")))


@pytest.mark.parametrize(("model", "kind"), [(model, kind) for model, kinds in REAL_MODELS.items() for kind in kinds])
def test_real_logits_and_perplexity(tmp_path, model, kind):
    path, kept, text = real_file(model, kind), tmp_path / "logits", tmp_path / "text.txt"
    text.write_text("".join(PROSE_AND_CODE) * 2)  # it asks for two windows of text
    options = ["-c", WINDOW_TOKENS, "--chunks", 1, "-t", 1, "--kl-divergence-base", kept]
    run(LLAMA_CPP / "build/bin/llama-perplexity", "-m", path, "-f", text, *options)
    windows, theirs = read_llama_logprobs(kept)
    ours = logprobs(settings_for(path, kv_memory="256MiB", cache_dir=tmp_path), windows)
    ours = np.maximum(ours, theirs.min(axis=1, keepdims=True))  # the file lifts the least likely tokens
    kl = (np.exp(theirs) * (theirs - ours)).sum(axis=1).mean()
    following = windows[0, 1:][SCORED]
    ours_ppl, their_ppl = (np.exp(-found[np.arange(len(found)), following].mean()) for found in (ours, theirs))
    print(f"\n{model} {kind}: KL {kl:.4f}, perplexity {ours_ppl:.2f}, llama.cpp's {their_ppl:.2f}")
    assert kl < 0.02  # each rounds activations in its own way
    assert ours_ppl == pytest.approx(their_ppl, rel=0.03)
