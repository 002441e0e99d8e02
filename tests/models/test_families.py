"""The common families against transformers."""

import numpy as np
import pytest
import torch
import transformers

from promptmill.models.ops.choice import native_kernels
from tests.models.families import (
    FAMILIES,
    LINEAR_ROPE,
    LLAMA3_ROPE,
    PADDED_VOCAB,
    reference_greedy,
    reference_logits,
    sized,
    write_model,
)
from tests.models.running import (
    copy_of,
    edit_config,
    encode,
    engine_for,
    generate,
    greedy,
    logits_of,
    random_ids,
    refusal,
    relative_error,
)
from tests.tiny_models import write_tiny_llama

PROMPT = random_ids(300)  # more than one chunk, and longer than every window
MOST_RELATIVE_ERROR = {"fp32": 1e-4, "bf16": 0.015, "int8": 0.05}  # in two layers


def assert_matches(folder, model, precision="fp32", prompt=PROMPT, **settings):
    logits = logits_of(folder, prompt, precision, **settings)
    expected = reference_logits(model, prompt)[:, : logits.shape[1]]
    error = relative_error(logits, expected)
    if precision != "fp32" and any("experts" in name for name in model.state_dict()):
        # A random router has many near ties, and rounding sends those tokens to another expert.
        error = np.median([*map(relative_error, logits, expected)])
    assert error < MOST_RELATIVE_ERROR[precision] * model.config.get_text_config().num_hidden_layers / 2
    assert precision != "fp32" or np.abs(logits - expected).max() < 1e-3


@pytest.mark.parametrize("precision", MOST_RELATIVE_ERROR)
@pytest.mark.parametrize("name", FAMILIES)
def test_logits(family, name, precision):
    # A state carries the error of a token that changed experts on to all later ones. With every expert, none changes.
    carries_ties = (name, precision) == ("qwen3.5-moe", "int8")
    assert_matches(*(family(name, num_experts_per_tok=7) if carries_ties else family(name)), precision)


@pytest.mark.parametrize("name", FAMILIES)
def test_batched_greedy_tokens(family, name):
    folder, model = family(name)
    prompts = [random_ids(length, seed=length) for length in (1, 14, 37)]
    vocab_size = encode(folder, {"prompt": "a"})[1].vocabulary.size
    expected = [reference_greedy(model, prompt, 8, vocab_size) for prompt in prompts]
    assert greedy(engine_for(folder, precision="fp32"), prompts, 8) == expected


@pytest.mark.parametrize(
    ("head_width", "heads", "kv_heads"),
    [(16, 1, 1), (18, 5, 5), (40, 7, 1), (64, 9, 3), (80, 4, 2), (96, 3, 1), (128, 17, 1), (200, 2, 2), (256, 4, 1)],
)
def test_head_widths_on_every_kernel(tmp_path, head_width, heads, kv_heads):
    sizes = {"head_dim": head_width, "num_attention_heads": heads, "num_key_value_heads": kv_heads}
    model = write_model(tmp_path, sized("mistral", hidden_size=45 + heads, sliding_window=37, **sizes))
    assert_matches(tmp_path, model, prompt=PROMPT[:70])
    for kernel in native_kernels():
        for precision in ("int8", "bf16"):
            assert_matches(tmp_path, model, precision, PROMPT[:70], kernel=kernel)


@pytest.mark.parametrize(
    ("name", "old_fields"),
    [
        ("llama3", {"rope_theta": 5000.0, "rope_scaling": LLAMA3_ROPE}),
        ("llama-biased", {"rope_scaling": {"type": "linear", "factor": 4.0}}),
        ("qwen2", {"rope_scaling": None}),
        ("smollm3", {}),
        (
            "gemma3",
            {"rope_theta": 7000, "rope_local_base_freq": 300, "rope_scaling": LINEAR_ROPE, "sliding_window_pattern": 2},
        ),
    ],
)
def test_configurations_as_transformers_4_wrote_them(family, tmp_path, name, old_fields):
    folder, model = family(name)
    folder = copy_of(folder, tmp_path)
    edit_config(folder, without=("rope_parameters", "layer_types", "no_rope_layers"), **old_fields)
    assert_matches(folder, model)


def test_the_text_part_of_a_gemma_3_that_reads_images(tmp_path):
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.Gemma3Config(
        text_config=sized("gemma3_text", **FAMILIES["gemma3"][1]),
        vision_config={**vision, "image_size": 16, "patch_size": 8},
        mm_tokens_per_image=4,
    )
    assert_matches(tmp_path, write_model(tmp_path, config))


def test_gemma_3_does_without_a_token_that_it_has_no_row_for(family, tmp_path):
    folder = copy_of(family("gemma3")[0], tmp_path)
    vocabulary = encode(folder, {"prompt": "a"})[1].vocabulary
    fillers = (f"<unused{index}>" for index in range(PADDED_VOCAB - vocabulary.size))
    vocabulary.with_special_tokens(*fillers, "<image_soft_token>").tokenizer.save(str(folder / "tokenizer.json"))
    (outcome,) = generate(engine_for(folder), {"prompt": "<image_soft_token>", "max_tokens": 1})
    assert outcome.usage.prompt_tokens > 1


def test_gpt2_on_its_real_weights():
    name = "openai-community/gpt2"
    text = "The quick brown fox jumps over the lazy dog. In the morning, the baker opened her shop and"
    model = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
    prompt = transformers.AutoTokenizer.from_pretrained(name).encode(text)
    assert encode(name, {"prompt": text})[0] == prompt
    assert_matches(name, model, prompt=prompt)
    assert greedy(engine_for(name, precision="fp32"), [prompt], 6) == [reference_greedy(model, prompt, 6, None)]
    exact, own = (
        torch.tensor(x).log_softmax(1) for x in (reference_logits(model, prompt), logits_of(name, prompt, "int8"))
    )
    assert torch.nn.functional.kl_div(own, exact, log_target=True, reduction="batchmean") < 0.01


@pytest.mark.parametrize(
    ("name", "changes", "named"),
    [
        ("llama3", {"rope_parameters": {"rope_type": "axial", "factor": 4}}, '`rope_type` = "axial"'),
        ("llama3", {"rope_scaling": {"type": "dynamic", "factor": 4}}, '`type` = "dynamic"'),
        ("llama3", {"rope_scaling": {"rope_type": "llama3", "factor": 4}}, "lacks `low_freq_factor`"),
        ("llama3", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama3", {"hidden_act": "relu2"}, "hidden_act"),
        ("llama3", {"num_key_value_heads": 4}, "num_key_value_heads"),
        ("llama3", {"hidden_size": "72"}, "hidden_size"),
        ("mistral", {"quantization_config": {"quant_method": "gptq"}}, "quantization_config"),
        ("qwen2", {"dual_chunk_attention_config": {"chunk_size": 8}}, "dual_chunk_attention_config"),
        ("qwen3", {"layer_types": ["linear_attention", "full_attention"]}, "layer_types"),
        ("smollm3", {"no_rope_layers": [1]}, "no_rope_layers"),
        ("gemma3", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ("gemma3", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("granite4", {"position_embedding_type": "alibi"}, "position_embedding_type"),
        ("granite-moe", {"num_experts_per_tok": 8}, "num_experts_per_tok"),
        ("qwen3.5", {"attn_output_gate": False}, "attn_output_gate"),
        ("lfm2", {"layer_types": ["conv", "sliding_attention", "conv"]}, "layer_types"),
        ("gemma4", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ("gemma4", {"num_kv_shared_layers": 3}, "num_kv_shared_layers"),
        ("gemma4", {"per_layer_config": {"1": {"sliding_window": 5}}}, "sliding_window"),
        ("phi3-longrope", {"rope_scaling": {"type": "su", "short_factor": [1], "long_factor": [1]}}, "short_factor"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
    ],
)
def test_a_setting_that_is_not_implemented_is_refused_by_name(family, tmp_path, name, changes, named):
    folder = copy_of(family(name)[0], tmp_path)
    edit_config(folder, **changes)
    assert named in refusal(folder)


@pytest.mark.parametrize("precision", MOST_RELATIVE_ERROR)
def test_padding_ids_are_never_sampled(tmp_path, precision):
    folder = write_tiny_llama(tmp_path, vocab_size=1000)
    request = {"prompt": "a", "max_tokens": 100, "temperature": 5, "ignore_eos": True}
    (outcome,) = generate(engine_for(folder, precision=precision), request)
    assert 200 < max(outcome.choices[0].token_ids) < encode(folder, request)[1].vocabulary.size
