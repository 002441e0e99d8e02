import pytest
import torch
from tokenizers import Tokenizer

from tests.models.own_models import GruModel
from tests.models.running import encode, engine_for, generate, greedy, random_ids, refusal
from tests.tiny_models import write_tiny_tokenizer

ARGS = {"vocab_size": 300, "d_model": 16, "seq_len": 400, "lr": 0.1}
BOS = 268


@pytest.fixture
def module():
    torch.manual_seed(0)
    return GruModel(300, 16, 400).eval()


@pytest.fixture
def settings(tmp_path, module):
    """For a checkpoint that was saved from a compiled module, and a lone tokenizer file."""
    write_tiny_tokenizer(tmp_path / "parts")
    tokenizer = Tokenizer.from_file(str(tmp_path / "parts" / "tokenizer.json"))
    tokenizer.add_special_tokens(["[BOS]"])
    tokenizer.save(str(tmp_path / "words.json"))
    state = {name.replace("body.0.", "body.0._orig_mod."): tensor for name, tensor in module.state_dict().items()}
    torch.save({"model": state, "args": ARGS, "val_bpc": 1.5}, tmp_path / "best.pt")
    return {
        "model": str(tmp_path / "best.pt"),
        "model_class": "tests.models.own_models:GruModel",
        "tokenizer": str(tmp_path / "words.json"),
    }


@torch.inference_mode()
def own_greedy(module, prompt, count):
    token_ids = list(prompt)
    for _ in range(count):
        token_ids.append(int(module(torch.tensor([token_ids]))[0, -1, : BOS + 1].argmax()))
    return token_ids[len(prompt) :]


@pytest.mark.parametrize("class_name", ["GruModel", "FromArgs"])
def test_greedy_tokens_are_the_modules_own(settings, module, class_name):
    engine = engine_for(**settings | {"model_class": f"tests.models.own_models:{class_name}"})
    prompts = [random_ids(length, seed=length) for length in (1, 9, 300)]
    assert greedy(engine, prompts, 5) == [own_greedy(module, prompt, 5) for prompt in prompts]
    assert (engine.info.precision, engine.info.context_tokens) == ("fp32", 400)
    assert "Slow path" in engine.info.notices[0]


def test_the_defaults_of_a_bare_checkpoint(settings, module, tmp_path):
    prompt, _ = encode(request={"prompt": "the"}, **settings)
    assert prompt.count(BOS) == 1
    assert encode(request={"prompt": "[BOS]the"}, **settings)[0] == prompt
    short, at_the_limit = generate(
        engine_for(**settings | {"model": tmp_path}), {"prompt": "the"}, {"prompt": [5] * 397}
    )
    assert short.choices[0].token_ids == own_greedy(module, prompt, 64)
    assert (len(at_the_limit.choices[0].token_ids), at_the_limit.choices[0].finish_reason) == (3, "length")


@pytest.mark.parametrize(
    ("model_class", "named"),
    [
        ("GruModel", "module:Class"),
        ("absent_module:Model", "No module named 'absent_module'"),
        ("tests.models.own_models:Absent", "no attribute 'Absent'"),
        ("tests.models.own_models:lookup", "not a subclass of torch.nn.Module"),
        ("tests.models.own_models:LastOnly", "returns shape [1, 300]"),
        ("tests.models.own_models:NeedsMore", "in_features"),
        (None, "see PROMPTMILL_MODEL_CLASS"),
    ],
)
def test_a_wrong_class_is_explained(settings, model_class, named):
    assert named in refusal(**settings | {"model_class": model_class})


def test_wrong_tensors_are_named(settings, module):
    def said(state):
        torch.save({"model": state, "args": ARGS}, settings["model"])
        return refusal(**settings)

    state = module.state_dict()
    assert "lacks the tensor head.bias" in said({name: state[name] for name in state if name != "head.bias"})
    assert "does not use: spare" in said(state | {"spare": torch.zeros(1)})
    assert "has shape [1], not [300]" in said(state | {"head.bias": torch.zeros(1)})


def test_it_is_served_and_streamed(settings, module, start_service):
    service = start_service(**settings)
    job_id = service.submit(prompt=[4, 5], max_tokens=8)
    *tokens, done = service.stream(job_id)
    assert done.data["choices"][0]["token_ids"] == own_greedy(module, [4, 5], 8)
    assert "".join(event.data["text"] for event in tokens if event.name == "token") == done.data["choices"][0]["text"]
    assert "Slow path" in service.log


def test_another_class_on_the_same_weights_is_another_variant(settings):
    other = settings | {"model_class": "tests.models.own_models:FromArgs"}
    assert engine_for(**settings).info.tokenizer != engine_for(**other).info.tokenizer
