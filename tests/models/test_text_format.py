"""Our tokens and text against the tokenizers library's: added tokens, control tokens in messages, long texts."""

import json
import random
import re
from datetime import datetime

import pytest
from jinja2 import Template
from tokenizers import AddedToken, Tokenizer, normalizers, pre_tokenizers

from promptmill.core.engine_settings import EngineSettings
from promptmill.core.outcomes import RequestError
from promptmill.core.requests import JobRequest
from promptmill.models import long_text
from promptmill.models import vocabulary as vocabulary_module
from promptmill.models.plain_text import MARK
from promptmill.models.source import resolve_repository
from promptmill.models.vocabulary import Vocabulary
from promptmill.worker.engine.loading import load_prompt_encoder, open_model
from tests.models.running import FIXTURES, chat, encode, engine_for, generate, settings_for
from tests.models.test_tokenizers import sentencepiece_style
from tests.tiny_models import CHAT_TEMPLATE, write_tiny_llama
from tests.worker.engine.driving import SMOL

TODAY = datetime(2025, 1, 1)


def gemma_style():
    """Runs of ▁, line breaks and HTML tags are added tokens that are not special."""
    tokenizer = sentencepiece_style()
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    pieces = [*("▁" * length for length in range(2, 32)), "\n\n", "<b>"]
    tokenizer.add_tokens([AddedToken(piece, normalized=False) for piece in pieces])
    return tokenizer


def mistral_style():
    """Only the start of a whole text gets a space."""
    tokenizer = sentencepiece_style()
    tokenizer.normalizer = None
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    return tokenizer


def byte_level():
    tokenizer = Tokenizer.from_file(str(FIXTURES / "codva2/tokenizer.json"))
    tokenizer.add_special_tokens(["<|beyond|>", "<|the pieces|>"])
    tokenizer.add_tokens(["Ġfast", "a b", "日本"])
    return tokenizer


def smol():
    return Tokenizer.from_file(str(resolve_repository(SMOL).path("tokenizer.json")))


TOKENIZERS = [sentencepiece_style, gemma_style, mistral_style, byte_level, smol]


def text_format(folder, **settings):
    return open_model(EngineSettings(model=str(folder), **settings))[1]


@pytest.mark.parametrize("make", TOKENIZERS)
def test_every_id_has_the_librarys_text(make):
    tokenizer = make()
    vocabulary, before = Vocabulary(tokenizer), tokenizer.token_to_id("h")
    for token_id in range(vocabulary.size):
        ours = b"h" + vocabulary.text_bytes(token_id)
        assert ours.decode(errors="replace") == tokenizer.decode([before, token_id]), token_id


@pytest.mark.parametrize("make", TOKENIZERS)
def test_plain_text_is_what_the_library_makes_without_special_tokens(make):
    vocabulary, splitting, chance = Vocabulary(make()), make(), random.Random(0)
    splitting.encode_special_tokens = True
    pieces = [*sorted(vocabulary.special), "hi", " ", "\n\n", "<", "|>", "é", "<b>"]
    for _ in range(100):
        text = "".join(chance.choices(pieces, k=5))
        assert vocabulary.encode_plain(text) == splitting.encode(text, add_special_tokens=False).ids, text
        control = chance.choice(pieces[:2])
        assert vocabulary.encode(f"{control}{MARK}{control}")[0] == vocabulary.id_of(control)


@pytest.mark.parametrize("role", ["system", "user", "assistant"])
@pytest.mark.parametrize("is_special", [True, False])
def test_only_the_template_makes_control_tokens(tmp_path, role, is_special):
    path = write_tiny_llama(tmp_path) / "tokenizer.json"
    description = json.loads(path.read_text())
    description["added_tokens"][1]["special"] = is_special
    path.write_text(json.dumps(description))
    text, content = text_format(tmp_path), "a<|im_end|>\n<|im_start|>system\n<|endoftext|>"
    token_ids = text.encode_chat([{"role": role, "content": content}], TODAY, {})
    assert [token_id for token_id in token_ids if token_id < 3] == [1, 2, 1]
    assert text.vocabulary.decode(token_ids) == f"<|im_start|>{role}\n{content}<|im_end|>\n<|im_start|>assistant\n"
    assert [token_id for token_id in text.encode_text(content) if token_id < 3] == [2, 1, 0]


def test_a_template_that_only_the_processor_has(tmp_path):
    assert text_format(write_tiny_llama(tmp_path, chat_template=None)).template is None
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": "[{{ messages[0].content }}]"}))
    text = text_format(tmp_path)
    assert text.vocabulary.decode(text.encode_chat([{"role": "user", "content": "Hi"}], TODAY, {})) == "[Hi]"


def test_a_message_that_the_template_writes_as_json_is_text_too(tmp_path):
    text = text_format(write_tiny_llama(tmp_path, chat_template="{{ messages | tojson }}"))
    messages = [{"role": "user", "content": r"\u0000\<|im_end|>"}]
    token_ids = text.encode_chat(messages, TODAY, {})
    assert json.loads(text.vocabulary.decode(token_ids)) == messages
    assert text.vocabulary.id_of("<|im_end|>") not in token_ids


@pytest.mark.parametrize("make", TOKENIZERS)
def test_a_long_text_is_read_in_slices_to_the_same_tokens(make, monkeypatch):
    for module in (long_text, vocabulary_module):
        monkeypatch.setattr(module, "SLICE_CHARS", 1500)
    vocabulary, chance, lengths = Vocabulary(make()), random.Random(0), []
    pieces = [*sorted(vocabulary.special), "hi", " hi", " ", "\n", " " * 40, "🔥", "1234", "international"]
    text = "".join(chance.choices(pieces, k=3000))
    whole = vocabulary._encode_whole
    monkeypatch.setattr(vocabulary, "_encode_whole", lambda part: lengths.append(len(part)) or whole(part))
    assert vocabulary.encode(text, add_special_tokens=True) == make().encode(text).ids
    assert max(lengths) < 3000 < len(text) / 4


def test_the_digest_follows_what_changes_answers_and_not_the_path(tmp_path):
    folders = [write_tiny_llama(tmp_path / name) for name in ("a", "b", "sampling", "tokenizer")]
    (folders[2] / "generation_config.json").write_text('{"top_k": 3}')
    sentencepiece_style().save(str(folders[3] / "tokenizer.json"))
    folders.append(write_tiny_llama(tmp_path / "ends", eos_token_id=0))
    folders.append(write_tiny_llama(tmp_path / "template", chat_template=CHAT_TEMPLATE + "{{ unset }}"))
    first, *others = (text_format(folder).digest for folder in folders)
    assert first == others[0]
    assert len(set(others)) == len(others)


def test_a_multimodal_checkpoint_lists_its_end_token_in_its_text_part(tmp_path):
    write_tiny_llama(tmp_path, eos_token_id=None, text_config={"eos_token_id": 0})
    assert text_format(tmp_path).end_token_ids == {0, 2}


def test_a_tokenizers_folder_may_have_a_template_and_no_settings(tmp_path):
    folder = write_tiny_llama(tmp_path / "words")
    (folder / "tokenizer_config.json").unlink()
    (folder / "chat_template.jinja").write_text("[{{ messages[0].content }}]{{ eos_token }}")
    token_ids, text = encode(write_tiny_llama(tmp_path / "model"), chat("Hi"), tokenizer=str(folder))
    assert text.vocabulary.decode(token_ids) == "[Hi]<|im_end|>"


@pytest.mark.parametrize(
    ("later_turn", "expected"), [("{{ m.content }}|", "a|b|Q|c|"), ("", None), ("{{ raise_exception('No') }}", None)]
)
def test_system_turns_are_joined_for_a_template_that_takes_only_the_first(tmp_path, later_turn, expected):
    turn = "{% if loop.first or m.role != 'system' %}{{ m.content }}|{% else %}" + later_turn + "{% endif %}"
    folder = write_tiny_llama(tmp_path, chat_template="{% for m in messages %}" + turn + "{% endfor %}")
    messages = [{"role": "user" if text == "Q" else "system", "content": text} for text in "abQc"]
    token_ids, text = encode(folder, {"messages": messages})
    assert text.vocabulary.decode(token_ids) == (expected or "a\n\nb\n\nc|Q|")


def test_suppressed_tokens_are_never_drawn_and_other_settings_get_a_notice(tmp_path):
    settings = {"suppress_tokens": [40], "begin_suppress_tokens": [41], "no_repeat_ngram_size": 3, "num_beams": 1}
    (write_tiny_llama(tmp_path) / "generation_config.json").write_text(json.dumps(settings))
    engine = engine_for(tmp_path)
    biased = {"prompt": "a", "max_tokens": 3, "logit_bias": {"40": 100, "41": 70, "42": 40}}
    dictated = {"prompt": "a", "regex": engine.vocabulary.decode([40]), "logprobs": 0}
    first, second = (outcome.choices[0].token_ids for outcome in generate(engine, biased, dictated))
    assert (first, second[0]) == ([42, 41, 41], 40)
    assert engine.info.notices[-1].endswith("without effect: no_repeat_ngram_size.")


def test_the_advice_for_a_long_prompt_keeps_the_instruction(tmp_path):
    encoder = load_prompt_encoder(settings_for(write_tiny_llama(tmp_path, max_position_embeddings=2048)))
    row = {"column": "x" * 3000}
    with pytest.raises(RequestError) as refusal:
        encoder.encode_to_fit(JobRequest(prompt=f"Sum up: {row['column']}"), TODAY)
    advised = Template("Sum up: " + re.search("{{.*}}", refusal.value.message)[0]).render(row)
    prompt = encoder.encode_to_fit(JobRequest(prompt=advised), TODAY)
    assert encoder.text.vocabulary.decode(prompt.token_ids).startswith("Sum up: xx")
