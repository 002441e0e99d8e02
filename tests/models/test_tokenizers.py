import json
import random

import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, processors

from promptmill.models.vocabulary import Vocabulary
from tests.models.running import GREEDY, chat, encode, engine_for, generate, refusal
from tests.tiny_models import write_tiny_llama

WORDS = ["▁", "h", "i", "é", "hi", "▁hi"]


def sentencepiece_style():
    """As Llama 2's and Mistral's: a start token, ▁ for a space, and a token for each byte of an unknown character."""
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *WORDS]
    vocab = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocab, [("h", "i"), ("▁", "hi")], unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.add_special_tokens(pieces[:3])
    return tokenizer


@pytest.fixture
def model(tmp_path):
    folder = write_tiny_llama(tmp_path / "model")
    sentencepiece_style().save(str(folder / "tokenizer.json"))
    settings = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": "{{ bos_token }}{{ messages[0].content }}"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def test_the_tokens_bytes_join_to_the_text():
    vocabulary, rng = Vocabulary(sentencepiece_style()), random.Random(0)
    for _ in range(200):
        text = "".join(rng.choices(["hi", " ", "é", "🔥", "日", "\n", "x"], k=rng.randint(1, 12)))
        first, *others = vocabulary.encode(text)
        assert (vocabulary.opening_bytes(first) + b"".join(map(vocabulary.text_bytes, others))).decode() == text


@pytest.mark.parametrize("request_fields", [{"prompt": "hi"}, {"prompt": "<s>hi"}, chat("hi")])
def test_there_is_exactly_one_start_token(model, request_fields):
    assert encode(model, request_fields)[0] == [1, sentencepiece_style().token_to_id("▁hi")]


def test_a_word_keeps_its_space_after_a_prompt_and_loses_it_in_a_chat_reply(model):
    forced = {"max_tokens": 2, "logit_bias": {str(sentencepiece_style().token_to_id("▁hi")): 100}, **GREEDY}
    outcomes = generate(engine_for(model), {"prompt": "hi", **forced}, chat("hi", **forced))
    assert [outcome.choices[0].text for outcome in outcomes] == [" hi hi", "hi hi"]


def test_a_character_is_generated_from_byte_tokens(model):
    (outcome,) = generate(engine_for(model), {"prompt": "hi", "choices": ["🔥"]})
    assert outcome.choices[0].text == "🔥"
    assert outcome.choices[0].token_ids[:4] == [3 + byte for byte in "🔥".encode()]


def test_a_tokenizer_given_as_a_single_file_keeps_the_models_template(model, tmp_path):
    expected, _ = encode(model, chat("hi é"))
    file = (model / "tokenizer.json").rename(tmp_path / "mine.json")
    assert "PROMPTMILL_TOKENIZER" in refusal(model)
    token_ids, text = encode(model, chat("hi é"), tokenizer=str(file))
    assert (token_ids, text.end_token_ids) == (expected, {2})


def test_a_tokenizer_in_the_older_files_is_converted(tmp_path):
    expected, text = encode(write_tiny_llama(tmp_path), {"prompt": "in the water"})
    text.vocabulary.tokenizer.model.save(str(tmp_path))
    (tmp_path / "tokenizer.json").unlink()
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "GPT2Tokenizer"}')
    assert encode(tmp_path, {"prompt": "in the water"})[0] == expected


def test_wrong_tokenizers_are_explained(model, tmp_path):
    assert "no file or folder" in refusal(model, tokenizer=str(tmp_path / "absent.json"))
    assert "is not a tokenizer file" in refusal(model, tokenizer=str(model / "config.json"))
    larger = Vocabulary(sentencepiece_style()).with_special_tokens(*"ABCD")
    larger.tokenizer.save(str(tmp_path / "larger.json"))
    assert "has 269 tokens, but" in refusal(model, tokenizer=str(tmp_path / "larger.json"))


def test_named_chat_templates_need_a_default(tmp_path):
    named = [{"name": "tool_use", "template": "a"}, {"name": "default", "template": "b"}]
    for template in (named, {"tool_use": "a", "default": "b"}):
        token_ids, text = encode(write_tiny_llama(tmp_path, chat_template=template), chat("hi"))
        assert text.vocabulary.decode(token_ids) == "b"
    for template in (named[:1], ["line one", "line two"], 7):
        assert "`chat_template`" in refusal(write_tiny_llama(tmp_path, chat_template=template))


def test_a_path_in_an_unknown_home_folder_is_explained(model):
    assert "no model folder" in refusal("~no-such-user/model")
    assert "no file or folder" in refusal(model, tokenizer="~no-such-user/tokenizer.json")


@pytest.mark.parametrize("top_k", [-1, 0, 10**10])
def test_every_way_to_turn_the_default_top_k_off(tmp_path, top_k):
    request = {"prompt": "hi", "max_tokens": 8}
    [expected] = generate(engine_for(write_tiny_llama(tmp_path)), request)
    (tmp_path / "generation_config.json").write_text(json.dumps({"top_k": top_k}))
    assert generate(engine_for(tmp_path), request)[0].choices == expected.choices
