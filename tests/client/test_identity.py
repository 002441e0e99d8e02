"""Whatever is read from a path is known by its content."""

import json
import shutil
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import save_file

import promptmill
from promptmill.client.private import identify_run
from promptmill.client.submission import digest
from promptmill.core.settings import Settings
from promptmill.models.errors import ModelError
from promptmill.models.source import resolve_repository
from promptmill.pipeline.cells import cell_key
from promptmill.worker.libraries import deciding_libraries
from tests.harness.service import SMALL
from tests.models.gguf.writing import write_gguf
from tests.tiny_models import write_tiny_llama, write_tiny_tokenizer
from tests.worker.engine.driving import SMOL, answer, engine_for

INPUT = SimpleNamespace(needs_model=True, model=None, identity=lambda model: "rows")


def run_id(**settings):
    return identify_run(Settings(**settings), INPUT)


def train_adapter(folder, seed):
    folder.mkdir(exist_ok=True)
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 2, "lora_alpha": 2}))
    down, up = np.random.default_rng(seed).normal(size=(2, 2, 64)).astype(np.float32)
    name = "base_model.model.model.layers.0.self_attn.o_proj.lora_{}.weight"
    save_file({name.format("A"): down, name.format("B"): up.T.copy()}, folder / "adapter_model.safetensors")


@pytest.mark.parametrize(
    ("tokenizer", "file"),
    [
        *(("words", f"words/{name}") for name in ("chat_template.jinja", "tokenizer_config.json", "tokenizer.json")),
        *(("words/own.json", f"words/{name}") for name in ("own.json", "chat_template.jinja")),
        *((None, f"model/{name}") for name in ("config.json", "chat_template.jinja", "spiece.model")),
        *((None, name) for name in ("model/model.safetensors", "lora/adapter_config.json")),
        *((None, name) for name in ("own_net.py", "own_parts/__init__.py", "own_parts/gate.py")),
    ],
)
def test_a_changed_file_makes_another_run(folder, tokenizer, file):
    write_tiny_llama(folder / "model")
    write_tiny_tokenizer(folder / "words")
    shutil.copy("words/tokenizer.json", "words/own.json")
    train_adapter(folder / "lora", 0)
    (folder / "own_parts").mkdir()
    (folder / "own_net.py").write_text("import json\nfrom own_parts import Net\n")
    (folder / "own_parts/__init__.py").write_text("from .gate import Net\n")
    settings = {"model": "model", "adapter": "lora", "tokenizer": tokenizer, "model_class": "own_net:Net"}
    before = run_id(**settings)
    for unread in ("words/model.safetensors", "words/index.json", "model/README.md", "notes.py"):
        (folder / unread).write_text("")
    assert run_id(**settings) == before
    with (folder / file).open("a") as changed:
        changed.write(" ")
    assert run_id(**settings) != before


def test_so_does_a_gguf_file_of_the_same_size(folder):
    paths = (write_gguf(write_tiny_llama(folder / "model", seed), folder / "x.gguf") for seed in (0, 1, 0))
    first, second, third = (run_id(model=str(path)) for path in paths)
    assert first == third != second


def test_a_run_of_a_hub_model_keeps_the_id_that_it_was_stored_under():
    stored = digest(
        "rows", resolve_repository(SMOL).commit, {"precision": "int8", "tokenizer": SMOL, "model_class": None}
    )
    assert stored.startswith(run_id(model=SMOL, tokenizer=SMOL))


def test_an_open_mill_takes_up_a_retrained_adapter(tiny_model, folder):
    train_adapter(folder / "lora", 0)
    with promptmill.start(tiny_model, adapter="./lora", data_dir="data", workers=1, **SMALL) as mill:

        def probability():
            return mill.decide([{"text": "Hi"}], "Is {{ text }} a greeting?", into="p")[0]["p"]

        first = probability()
        train_adapter(folder / "lora", 1)
        assert probability() != first
        shutil.rmtree("lora")
        with pytest.raises(promptmill.NoService, match="lora"):
            probability()


@pytest.mark.parametrize(
    ("request_", "deciding"),
    [
        ({"prompt": "Hi"}, {"tokenizers", "torch"}),
        ({"prompt": "Hi", "as_user_turn": True, "choices": ["a"]}, {"tokenizers", "torch", "jinja2"}),
        ({"prompt": "Hi", "regex": "a+"}, {"tokenizers", "torch", "llguidance", "jsonschema-rs"}),
        ({"messages": [{}], "tools": [{}]}, {"tokenizers", "torch", "jinja2", "llguidance", "jsonschema-rs"}),
    ],
)
def test_a_cells_key_has_the_libraries_that_decide_it(request_, deciding):
    versions = deciding_libraries("fp32")
    versions.pop("transformers", None)  # another test may have imported it
    before = cell_key({"libraries": versions}, request_)
    assert {
        name for name in versions if cell_key({"libraries": versions | {name: "0"}}, request_) != before
    } == deciding


def test_a_worker_reports_its_libraries(service):
    names = ("tokenizers", "jinja2", "llguidance", "jsonschema-rs")
    assert service.get("/v1/workers")["data"][0]["libraries"] == {name: version(name) for name in names}


def test_an_engine_stops_when_its_weights_are_overwritten_and_not_when_they_are_replaced(folder):
    old, new = (write_tiny_llama(folder / name, seed) / "model.safetensors" for seed, name in enumerate("ab"))
    engine, request = engine_for(old.parent), {"prompt": "Hi", "max_tokens": 4}
    before = answer(engine, **request)
    Path(shutil.copy(new, "next")).replace(old)
    assert answer(engine, **request) == before
    engine = engine_for(old.parent)
    shutil.copy(write_tiny_llama(folder / "c", 2) / old.name, old)
    with pytest.raises(ModelError, match="overwritten"):
        answer(engine, **request)
