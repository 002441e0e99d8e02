"""Finding GGUF files, whole or split, and refusing damaged ones."""

import random
import struct
import subprocess
import sys

import numpy as np
import pytest

from promptmill.core.settings import Settings
from promptmill.launcher.needs import check_needs
from promptmill.models.errors import ModelError
from promptmill.models.gguf.files import tagged_file
from promptmill.models.source import resolve_model
from tests.models.gguf.writing import write_gguf
from tests.models.running import engine_for, logits_of, random_ids, refusal
from tests.models.test_hub import hub, routes, variables  # noqa: F401
from tests.tiny_models import write_tiny_llama

LFM2 = {"general.architecture": "lfm2"} | {
    f"lfm2.{key}": 2 for key in ("block_count", "context_length", "embedding_length", "attention.head_count")
}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return write_tiny_llama(tmp_path_factory.mktemp("tiny"))


def test_any_part_names_a_split_model(tiny, tmp_path):
    whole = logits_of(write_gguf(tiny, tmp_path / "whole.gguf", "Q8_0"), random_ids(9), "int8")
    write_gguf(tiny, tmp_path / "split.gguf", "Q8_0", split_max_tensors=8, small_first_shard=True)
    parts = sorted(tmp_path.glob("split-*"))
    assert len(parts) == 4
    for part in parts[:2]:
        assert np.array_equal(logits_of(part, random_ids(9), "int8"), whole)
    assert "Name one of the GGUF files" in refusal(tmp_path)
    parts[2].unlink()
    assert "split-00003-of-00004.gguf is not beside it" in refusal(parts[0])
    assert "one of 4 parts" in refusal(parts[0].rename(tmp_path / "renamed.gguf"))


def test_a_tag_fetches_only_its_files(tiny, tmp_path, hub, variables):  # noqa: F811
    write_gguf(tiny, tmp_path / "tiny-Q5_0.gguf", "Q5_0", split_max_tensors=11)
    for name in ("tiny-Q5_1.gguf", "mmproj-tiny-Q5_0.gguf"):
        write_gguf(tiny, tmp_path / name, "Q5_1")
    hub.routes = dict(routes({"models/lab/tiny": {path.name: path for path in tmp_path.glob("*.gguf")}}))

    def score(model):
        hub.asked.clear()
        command = [sys.executable, "-m", "promptmill.cli.main", "score", "-", "--model", model, "--threads", "1"]
        ended = subprocess.run(command, input="Some text to score.", env=variables, text=True, capture_output=True)
        return ended.stdout or ended.stderr, {path.rpartition("/")[2] for path in hub.asked if "/resolve/" in path}

    first, fetched = score("lab/tiny:q5_0")
    assert "perplexity" in first
    assert fetched == {"tiny-Q5_0-00001-of-00002.gguf", "tiny-Q5_0-00002-of-00002.gguf"}
    other, fetched = score("lab/tiny:Q5_1")
    assert fetched == {"tiny-Q5_1.gguf"}
    assert "perplexity" in other
    assert other != first  # both pack to int8, under one commit
    assert "as in lab/tiny:tiny-Q5_0-00001-of-00002.gguf" in score("lab/tiny")[0]
    assert hub.asked == []


def test_a_tag_must_name_one_file():
    files = [
        "README.md",
        "m.IQ4_XS.gguf",
        "m-Q4_K_M.gguf",
        "m-Q4_K.gguf",
        "m-BF16.gguf",
        "a/m-Q8_0.gguf",
        "n-Q8_0.gguf",
    ]
    for tag, file in {"Q4_K": "m-Q4_K.gguf", "iq4_xs": "m.IQ4_XS.gguf", "a/m-Q8_0.gguf": "a/m-Q8_0.gguf"}.items():
        assert tagged_file(files, tag, "lab/m") == file
    for tag, problem in {"Q8_0": "several files", "F16": "no GGUF file for F16. It has: a/m-Q8_0.gguf, "}.items():
        with pytest.raises(ModelError, match=problem):
            tagged_file(files, tag, "lab/m")


@pytest.mark.parametrize(("kind", "precision"), [("Q4_0", "int8"), ("Q5_0", "int4"), ("F16", "int4"), (None, "int4")])
def test_the_estimate_of_memory(tiny, tmp_path, kind, precision):
    model = str(write_gguf(tiny, tmp_path / "model.gguf", kind) if kind else tiny)
    settings = Settings(model=model, precision=precision, cache_dir=tmp_path)
    estimate = check_needs(resolve_model(model, None, tmp_path), settings).packed_bytes
    engine_for(model, precision=precision, cache_dir=tmp_path)
    [packed] = tmp_path.rglob("*.weights")
    assert 1 <= estimate / packed.stat().st_size < 1.3  # it counts the embedding, which stays in the file


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"general.architecture": "mamba"}, '`general.architecture` = "mamba", which is not built in'),
        ({"general.type": "adapter"}, '"adapter", which is not a model'),
        ({"llama.block_count": 2**30}, "`block_count` = 1073741824, which is more than the limit"),
        ({"llama.embedding_length": 2**30}, "`embedding_length` = 1073741824, which is more than the limit"),
        ({"llama.attention.head_count": 0}, "`attention.head_count` = 0"),
        ({"llama.attention.head_count": 8, "llama.attention.key_length": 16}, "blk.0.attn_q.weight 64 rows"),
        ({"llama.block_count": 1}, "does not use: model.layers.1."),
        ({"llama.context_length": None}, "lacks `context_length`"),
        ({"llama.expert_count": 8}, "`expert_count` = 8"),
        ({"llama.rope.scaling.attn_factor": 1.5}, "`rope.scaling.attn_factor` = 1.5"),
        (LFM2 | {"lfm2.attention.sliding_window": 30}, "`attention.sliding_window` = 30"),
        ({"tokenizer.ggml.pre": "new"}, '"new", which is no known way to split text'),
        ({"tokenizer.ggml.merges": ["no such"]}, "damaged tokenizer"),
        ({"tokenizer.ggml.token_type": [1]}, "tokenizer.ggml.token_type"),
    ],
)
def test_a_bad_key_is_named(tiny, tmp_path, keys, problem):
    message = refusal(write_gguf(tiny, tmp_path / "model.gguf", keys=keys))
    assert problem in message
    assert "model.gguf" in message


def test_a_missing_or_surplus_tensor_is_named(tiny, tmp_path):
    path = write_gguf(tiny, tmp_path / "more.gguf", edit=lambda old: old | {"blk.0.sinks": np.ones(4, np.float32)})
    assert "does not use: blk.0.sinks" in refusal(path)
    path = write_gguf(
        tiny, tmp_path / "less.gguf", edit=lambda old: {k: v for k, v in old.items() if "1.ffn_up" not in k}
    )
    assert "lacks the tensor model.layers.1.mlp.up_proj.weight" in refusal(path)


def test_damage_is_refused_before_the_file_is_hashed(tiny, tmp_path):
    path = write_gguf(tiny, tmp_path / "model.gguf", "Q8_0")
    data, huge = path.read_bytes(), struct.pack("<Q", 2**60)

    def problem(contents, size=None):
        with path.open("wb") as file:
            file.write(contents)
            file.truncate(size)
        with pytest.raises(ModelError, match=r"model\.gguf") as caught:
            resolve_model(str(path), None, tmp_path)
        return str(caught.value)

    def with_huge(at):
        return problem(data[:at] + huge + data[at + 8 :], size=2**40)  # sparse, and hours to hash

    assert "not a GGUF file" in problem(b"") + problem(b"<html>")
    for length in (4, 30, 1000, len(data) // 2, len(data) - 40):
        assert "truncated" in problem(data[:length])
    assert "1,152,921,504,606,846,976 tensors" in with_huge(8)
    assert "1,152,921,504,606,846,976 keys" in with_huge(16)
    assert "describes at least 1,152,921,504,606,847,008 bytes" in with_huge(24)
    tokens = data.index(b"tokenizer.ggml.tokens") + len(b"tokenizer.ggml.tokens")
    assert "strings in a list" in with_huge(tokens + 8)
    assert "describes at least" in with_huge(tokens + 16)
    assert "token_embd.weight" in with_huge(data.index(b"token_embd.weight") + len(b"token_embd.weight") + 4)


def test_random_damage_to_the_header_never_gives_a_traceback(tiny, tmp_path):
    data, rng = write_gguf(tiny, tmp_path / "sound.gguf", "Q8_0").read_bytes(), random.Random(0)
    tokens, tensors = data.index(b"tokenizer.ggml.tokens"), data.index(b"tokenizer.ggml.bos_token_id")
    places, refused = [*range(tokens + 60), *range(tensors, data.rindex(b".weight") + 30)], 0
    for attempt in range(80):
        damaged = bytearray(data)
        damaged[rng.choice(places)] = rng.choice([0, 1, 8, 9, 127, 255])
        (path := tmp_path / f"{attempt}.gguf").write_bytes(damaged)
        try:
            engine_for(path, cache_dir=tmp_path)
        except ModelError:
            refused += 1
    assert refused > 20


@pytest.mark.parametrize("model", ["m-Q4_0.gguf", "m-q4_0-it.gguf", "m-MTP-Q4_0.v2.gguf", "Q4_0/m-00001-of-00002.gguf"])
def test_a_tag_is_found_anywhere_in_a_name_and_never_in_a_drafters(model):
    drafters = ["dflash-m-Q4_0.gguf", "a/Eagle3-m-Q4_0.gguf", "m-dspark-Q4_0.gguf", "mtp-m-Q4_0.gguf"]
    assert tagged_file([*drafters, "m-Q4_0_8_8.gguf", "m-IQ4_0-it.gguf", model], "Q4_0", "lab/m") == model
    with pytest.raises(ModelError, match="no GGUF file for Q4_0"):
        tagged_file(drafters, "Q4_0", "lab/m")
