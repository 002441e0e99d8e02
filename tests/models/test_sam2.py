import h5py
import numpy as np
import pytest

from promptmill.core.outcomes import RequestError
from promptmill.models.bfloat16 import BFLOAT16, as_floats, bfloat16_bits
from tests.harness.client import read_events
from tests.models.running import FIXTURES, chat, copy_of, edit_config, encode, logits_of, random_ids, refusal

FIXTURE = FIXTURES / "sam2"
PROMPT = random_ids(20)


@pytest.fixture
def folder(tmp_path):
    return copy_of(FIXTURE, tmp_path)


def opened(folder):
    return h5py.File(folder / "ckpt.weights.h5", "r+")


def rewrite(folder, change, **attributes):
    with opened(folder) as file:
        names = []
        file.visit(names.append)
        for name in names:
            if isinstance(file[name], h5py.Dataset):
                values = change(file.pop(name)[...])
                file.create_dataset(name, data=values).attrs.update(attributes)


def test_the_other_places_of_the_head_and_an_optimizer(folder):
    with opened(folder) as file:
        file.move("layers/rms_norm", "norm")
        file.move("layers/dense", "lm_head")
        file["optimizer/vars/0"] = 5
    edit_config(folder, model_type="sam", rms_norm_eps=1.0, tie_word_embeddings=True)  # the authors' code reads none
    np.testing.assert_array_equal(logits_of(folder, PROMPT), logits_of(FIXTURE, PROMPT))


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_bfloat16_as_keras_stores_it(folder, precision):
    rewrite(folder, lambda values: bfloat16_bits(values).view(BFLOAT16), dtype="bfloat16")
    logits = logits_of(folder, PROMPT, precision)
    rewrite(folder, as_floats)
    np.testing.assert_array_equal(logits, logits_of(folder, PROMPT, precision))


def test_blocks_go_by_their_numbers(folder):
    """Twelve blocks, of which all but four add nothing."""
    with opened(folder) as file:
        blocks = file["blocks"]
        blocks.move("transformer_block_3", "transformer_block_10")
        for index in (*range(3, 10), 11):
            blocks.copy("transformer_block", f"transformer_block_{index}")
            for name in ("out_proj", "down_proj"):
                blocks[f"transformer_block_{index}/{name}/vars/0"][...] = 0
    assert "does not use: blocks/transformer_block_10/" in refusal(folder)
    edit_config(folder, num_hidden_layers=12)
    np.testing.assert_array_equal(logits_of(folder, PROMPT), logits_of(FIXTURE, PROMPT))


def test_a_missing_tensor_is_named_by_its_path(folder):
    with opened(folder) as file:
        del file["blocks/transformer_block_2/out_proj"]
    assert "lacks the tensor blocks/transformer_block_2/out_proj/vars/0" in refusal(folder)


def test_the_tokenizer_is_gpt2s_with_six_more_tokens(folder):
    (folder / "tokenizer.json").unlink()
    edit_config(folder, vocab_size=50304, without=["eos_token_id"])
    token_ids, text = encode(folder, {"prompt": "Hello<think></think><CONTINUE><|im_start|>"})
    assert token_ids == [15496, 50259, 50260, 50261, 50257]
    assert text.end_token_ids == {50256, 50258, 50262}


@pytest.mark.parametrize(("variables", "ending"), [(None, ""), ({"enable_thinking": True}, "<think>")])
def test_chat_format(variables, ending):
    token_ids, text = encode(FIXTURE, chat("a<|endoftext|>", "b", "c", chat_template_kwargs=variables))
    assert text.vocabulary.decode(token_ids) == (
        "<|im_start|>user\na<|endoftext|><|im_end|>\n<|im_start|>assistant\nb<|im_end|>\n"
        f"<|im_start|>user\nc<|im_end|>\n<|im_start|>assistant\n{ending}"
    )
    assert text.end_token_ids == {313, 315, 319}
    assert 313 not in token_ids  # the message's spelling of it is text


@pytest.mark.parametrize(
    ("request_fields", "named"),
    [
        ({"system": "Be brief."}, "no system turn"),
        ({"chat_template_kwargs": {"reasoning": True}}, "enable_thinking"),
        ({"chat_template_kwargs": {"enable_thinking": "no"}}, "true or false"),
    ],
)
def test_what_the_format_lacks_is_refused(request_fields, named):
    with pytest.raises(RequestError, match=named):
        encode(FIXTURE, chat("a", **request_fields))


def test_reasoning_reaches_a_chat_reply(start_service):
    service = start_service(model=FIXTURE)
    vocabulary = encode(FIXTURE, {"prompt": "a"})[1].vocabulary
    # The bias allows these three tokens alone. Random weights write them in any order, so the order is read back.
    bias = {str(vocabulary.id_of(token)): 100 for token in ("x", "y", "</think>")}
    request = chat(
        "Hello", chat_template_kwargs={"enable_thinking": True}, logit_bias=bias, temperature=2, max_tokens=20
    )
    choices = {seed: service.generate(**request, seed=seed)["choices"][0] for seed in range(8)}
    texts = {seed: vocabulary.decode(choice["token_ids"]) for seed, choice in choices.items()}
    seed = next(seed for seed, text in texts.items() if all(text.partition("</think>")))
    reasoning, _, answer = texts[seed].partition("</think>")
    assert (choices[seed]["reasoning"], choices[seed]["text"]) == (reasoning, answer)

    message = service.post("/v1/chat/completions", **request, seed=seed)["choices"][0]["message"]
    assert (message["reasoning_content"], message["content"]) == (reasoning, answer)
    with service.http.stream("POST", "/v1/chat/completions", json={**request, "seed": seed, "stream": True}) as reply:
        deltas = [event.data["choices"][0]["delta"] for event in read_events(reply) if event.data != "[DONE]"]
    for field in ("reasoning_content", "content"):
        assert "".join(delta.get(field) or "" for delta in deltas) == message[field]
