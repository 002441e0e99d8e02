import shutil
from dataclasses import replace

import pytest

from promptmill.core.errors import SetupError
from promptmill.core.settings import Settings
from promptmill.launcher import needs
from promptmill.models.source import ModelSource, resolve_model
from promptmill.worker.cpus import memory_quota
from tests.models.families import sized, write_model
from tests.models.gguf.writing import write_gguf
from tests.models.running import edit_config
from tests.models.test_adapters import write_adapter
from tests.tiny_models import write_tiny_llama

GB = 10**9


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Judges a hub model of 3 billion weights, not fetched yet, on a machine with 10 GB of memory."""
    (write_tiny_llama(tmp_path, dtype="bfloat16") / "model.safetensors").unlink()
    listed = {"config.json": 1, "model.safetensors": 6 * GB, "original/consolidated.pth": 6 * GB}
    source = ModelSource("lab/big", "c0", tmp_path, tuple(listed), "model", listed_bytes=listed)
    monkeypatch.setattr(needs, "_memory_bytes", lambda: 10 * GB)

    def checked(free_bytes=100 * GB, **settings):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(0, 0, free_bytes))
        return needs.check_needs(source, Settings(cache_dir=tmp_path / "cache", **settings))

    return checked


def test_workers_share_the_packed_weights_if_the_disk_holds_them(check):
    found = check(workers=4)
    assert (found.fetch_bytes, found.packed_bytes, found.memory_bytes) == (6 * GB, 3 * GB, 3 * GB)
    assert check(free_bytes=7 * GB, workers=2).memory_bytes == 6 * GB


def test_what_cannot_fit_is_refused(check, tmp_path):
    with pytest.raises(SetupError, match=r"needs 6\.0 GB of disk for its files, and .* has only 5\.0 GB free"):
        check(free_bytes=5 * GB)
    with pytest.raises(SetupError, match=r"needs about 12\.0 GB of memory for its weights in fp32"):
        check(precision="fp32")
    edit_config(tmp_path, model_type="olmo2")  # the slow path, whatever the precision
    with pytest.raises(SetupError, match=r"in fp32, and this machine has 10\.0 GB"):
        check()


def needs_of(model, adapter=None, **settings):
    settings = Settings(cache_dir=model.parent / "cache", **settings)
    return needs.check_needs(resolve_model(str(model), None, settings.cache_dir, adapter and str(adapter)), settings)


def test_an_adapter_takes_the_4_bit_matrices_that_it_changes_to_int8(tmp_path):
    model = write_model(tmp_path / "base", sized("llama", hidden_size=96, intermediate_size=64, head_dim=16))
    write_adapter(tmp_path / "lora", model, target_modules=["q_proj"])
    path = write_gguf(tmp_path / "base", tmp_path / "model.gguf", "Q4_0")
    changed = sum(weight.numel() for name, weight in model.named_parameters() if "q_proj" in name)
    assert needs_of(path, tmp_path / "lora").packed_bytes - needs_of(path).packed_bytes == changed * (8 - 5) / 8


def test_each_worker_holds_an_embedding_that_an_adapter_changes(tmp_path):
    model = write_model(tmp_path / "base", sized("llama"))
    write_adapter(tmp_path / "lora", model, target_modules=["embed_tokens"])
    found = needs_of(tmp_path / "base", tmp_path / "lora", workers=3)
    assert found.memory_bytes - found.packed_bytes == 3 * 4 * model.get_input_embeddings().weight.numel()


def test_an_adapter_counts_towards_the_download(tmp_path):
    listed = {"adapter_config.json": 1, "adapter_model.safetensors": 5000}
    adapter = ModelSource("lab/lora", "c0", tmp_path / "lora", tuple(listed), "model", listed_bytes=listed)
    base = resolve_model(str(write_tiny_llama(tmp_path)), None, tmp_path / "cache")
    assert needs.check_needs(replace(base, adapter=adapter), Settings(cache_dir=tmp_path / "cache")).fetch_bytes == 5000


def test_the_tightest_cgroup_limits_the_memory(tmp_path):
    files = {
        "proc/self/cgroup": "0::/a/b\n",
        "sys/fs/cgroup/a/b/memory.max": "max\n",
        "sys/fs/cgroup/a/memory.max": "5000\n",
    }
    assert memory_quota(tmp_path) is None
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory_quota(tmp_path) == 5000
