"""Finding a model, and the packed weights on disk."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from promptmill.models.errors import ModelError
from promptmill.models.ops import choice
from promptmill.models.ops.packing import Matrix
from tests.harness.paths import ROOT
from tests.harness.stub_hub import stub_hub
from tests.tiny_models import write_tiny_llama
from tests.worker.engine.driving import SMOL, answer, engine_for

REQUEST = {"prompt": "hello", "max_tokens": 12, "ignore_eos": True}


def load_in_new_process(model, **environment):
    script = (
        "import sys; from tests.worker.engine.driving import *; from promptmill.models.errors import ModelError\n"
        "try: print(answer(engine_for(sys.argv[1]), prompt='1, 2,', temperature=0, max_tokens=2).text)\n"
        "except ModelError as error: print(error)\n"
        "assert 'torch' not in sys.modules"
    )
    command = [sys.executable, "-c", script, model]
    return subprocess.check_output(command, cwd=ROOT, env=os.environ | environment, text=True)


def test_a_cached_model_loads_without_the_hub_or_torch(smol_engine):
    with stub_hub(500) as (url, paths):
        assert load_in_new_process(SMOL, HF_ENDPOINT=url) == " 3\n"
    assert paths == []


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [
        (404, "RepoNotFound", "neither a folder nor a model on the hub"),
        (401, "GatedRepo", "is gated"),
        (401, "", "HF_TOKEN"),
        (403, "", "HF_TOKEN"),
    ],
)
def test_a_missing_or_gated_model_gets_one_line(tmp_path, status, code, message):
    with stub_hub(status, code) as (url, _):
        [line] = load_in_new_process("some/model", HF_ENDPOINT=url, HF_HOME=str(tmp_path)).splitlines()
    assert line.startswith("some/model")
    assert message in line


def test_an_uncached_model_offline_gets_one_line(tmp_path):
    [line] = load_in_new_process("some/model", HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path)).splitlines()
    assert "cannot be downloaded" in line


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernel": "sse9"}, "cannot run the kernel 'sse9'. It runs: .*plain"),
        ({"kv_memory": 10}, "PROMPTMILL_KV_MEMORY is too small"),
        ({"revision": "main"}, "is a folder"),
    ],
)
def test_bad_settings_are_named(tiny_model, settings, message):
    with pytest.raises(ModelError, match=message):
        engine_for(tiny_model, **settings)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(ModelError, match="There is no model folder"):
        engine_for(tmp_path / "absent")


def test_weights_are_packed_once_even_by_engines_that_start_together(tiny_model, tmp_path, monkeypatch):
    packed, pack = [], Matrix.pack
    monkeypatch.setattr(Matrix, "pack", lambda self, *rest: (packed.append(self.parts[0].name), pack(self, *rest)))
    with ThreadPoolExecutor(3) as pool:
        engines = list(pool.map(lambda _: engine_for(tiny_model, cache_dir=tmp_path), range(3)))
    assert len(packed) == len(set(packed)) > 0
    [file] = tmp_path.rglob("*.weights")
    assert file.name.startswith(f"{engines[0].info.commit}-int8-")


def test_a_truncated_or_unwritable_cache_changes_no_token(tiny_model, tmp_path):
    expected = answer(engine_for(tiny_model, cache_dir=tmp_path), **REQUEST)
    [file] = tmp_path.rglob("*.weights")
    os.truncate(file, 1000)
    assert answer(engine_for(tiny_model, cache_dir=tmp_path), **REQUEST) == expected
    homeless = engine_for(tiny_model, cache_dir=file)
    assert "every start packs them again" in homeless.info.notices[0]
    assert answer(homeless, **REQUEST) == expected


@pytest.mark.parametrize("damaged", [slice(0, 30_000), slice(-1, None)])
def test_damaged_packed_weights_are_noticed_and_packed_again(tiny_model, tmp_path, damaged):
    expected = answer(engine_for(tiny_model, cache_dir=tmp_path), **REQUEST)
    [file] = tmp_path.rglob("*.weights")
    sound, contents, times = file.read_bytes(), bytearray(file.read_bytes()), file.stat()
    contents[damaged] = bytes(byte ^ 1 for byte in contents[damaged])
    file.write_bytes(contents)
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    engine = engine_for(tiny_model, cache_dir=tmp_path)
    assert "were damaged" in engine.info.notices[0]
    assert answer(engine, **REQUEST) == expected
    assert file.read_bytes() == sound
    assert not engine_for(tiny_model, cache_dir=tmp_path).info.notices


def test_a_folders_commit_follows_its_contents(tmp_path):
    first, copy = engine_for(write_tiny_llama(tmp_path / "a")), engine_for(write_tiny_llama(tmp_path / "b"))
    expected = answer(first, **REQUEST)
    retrained = engine_for(write_tiny_llama(tmp_path / "a", seed=1))
    assert first.info.commit == copy.info.commit != retrained.info.commit
    assert answer(copy, **REQUEST) == expected != answer(retrained, **REQUEST)


def test_without_kernels_it_falls_back_to_torch_and_says_so(tiny_model, monkeypatch):
    monkeypatch.setattr(choice, "native_kernels", list)
    monkeypatch.setenv("PROMPTMILL_REQUIRE_NATIVE", "1")
    with pytest.raises(ModelError, match="were not built"):
        engine_for(tiny_model)
    monkeypatch.delenv("PROMPTMILL_REQUIRE_NATIVE")
    engine = engine_for(tiny_model)
    assert (engine.info.precision, engine.info.kernel) == ("fp32", "torch")
    assert "many times slower" in engine.info.notices[0]
    assert len(answer(engine, **REQUEST).token_ids) == 12


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("setting", ["lock_memory", "keep_warm"])
def test_weights_are_kept_in_memory(tiny_model, tmp_path, setting):
    def packed_kib(field):
        mapping = Path("/proc/self/smaps").read_text().split(str(tmp_path), 1)[1]
        return int(mapping.split(f"\n{field}:")[1].split()[0])

    engine = engine_for(tiny_model, cache_dir=tmp_path, **{setting: True})
    engine.idle()
    assert packed_kib("Locked" if setting == "lock_memory" else "Rss") == packed_kib("Size")
