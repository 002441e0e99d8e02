"""The tokenizer, chat template, end tokens and sampling defaults come from the file."""

import json
import random

import gguf
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from promptmill.models.gguf.header import read_header
from promptmill.models.gguf.tokenizer import Tokens
from promptmill.models.source import resolve_repository
from promptmill.models.vocabulary import Vocabulary
from tests.harness.paths import ROOT
from tests.models.gguf.writing import tokenizer_keys, write_gguf
from tests.models.running import chat, encode
from tests.tiny_models import write_tiny_llama

_WORDS = "Hello world DON'T it's camelCase 1234567 3.14 naïve cafe\u0301 日本語 नमस्ते Привет 🙂 a/b ... <b> x_1"
_BITS = [*_WORDS.split(), "👩\u200d👧", "\n", "\n\n", "\r\n", "\t", "\u00a0", "   ", *" " * 8]


def varied_texts():
    rng = random.Random(0)
    mixtures = ["".join(rng.choices(_BITS, k=rng.randint(1, 20))) for _ in range(200)]
    return [*mixtures, (ROOT / "README.md").read_text(), (ROOT / "models/vocabulary.py").read_text()]


def rebuilt(path, keys):
    writer = gguf.GGUFWriter(path, "llama")
    for key, value in keys.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return Tokens(read_header([path], path.name)).tokenizer()


def assert_same_ids(tokenizer, original):
    for text in [*varied_texts(), " a ".join(token.content for token in original.get_added_tokens_decoder().values())]:
        token_ids = original.encode(text).ids
        assert tokenizer.encode(text).ids == token_ids, repr(text)
        assert tokenizer.decode(token_ids, False) == original.decode(token_ids, False)


@pytest.mark.parametrize(
    ("model", "pre"), [("HuggingFaceTB/SmolLM2-135M-Instruct", "smollm"), ("openai-community/gpt2", "gpt-2")]
)
def test_byte_level_ids_equal_the_originals(tmp_path, model, pre):
    text = resolve_repository(model).text("tokenizer.json")
    original = Tokenizer.from_str(text)
    tokenizer = rebuilt(tmp_path / "x.gguf", tokenizer_keys(json.loads(text), original.get_vocab_size() + 7, pre))
    assert_same_ids(tokenizer, original)
    assert Vocabulary(tokenizer).size == original.get_vocab_size()


def test_sentence_pieces_need_no_merges(tmp_path):
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    first = ["<unk>", "<s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(vocab_size=700, special_tokens=first, show_progress=False)
    trained.train_from_iterator((ROOT / "LICENSE").read_text().split(), trainer)
    model = json.loads(trained.to_str())["model"]
    pieces = sorted(model["vocab"], key=model["vocab"].get)
    keys = {
        "model": "llama",
        "tokens": pieces,
        "scores": [-float(i) for i in range(len(pieces))],
        "token_type": [2, 3, *[6] * 256, *[1] * (len(pieces) - 258)],
        "bos_token_id": 1,
        "unknown_token_id": 0,
    }
    tokenizer = rebuilt(tmp_path / "x.gguf", {f"tokenizer.ggml.{key}": value for key, value in keys.items()})

    def by_sentence_piece(text):
        parts = list("▁" + text.replace(" ", "▁"))
        while joins := [
            (model["vocab"][p], i) for i in range(len(parts) - 1) if (p := parts[i] + parts[i + 1]) in known
        ]:
            at = min(joins)[1]
            parts[at : at + 2] = [parts[at] + parts[at + 1]]
        spelled = ([part] if part in known else [f"<0x{byte:02X}>" for byte in part.encode()] for part in parts)
        return [1, *(model["vocab"][piece] for own in spelled for piece in own)]

    known = set(pieces)
    for text in [*varied_texts()[:50], *(ROOT / "LICENSE").read_text().strip().split("\n\n")]:
        token_ids = tokenizer.encode(text).ids
        assert token_ids == by_sentence_piece(text)
        assert tokenizer.decode(token_ids) == text


def test_the_text_format(tmp_path):
    folder = write_tiny_llama(tmp_path / "tiny")
    sampling = {"temp": 0.6, "top_k": 20, "top_p": 0.95, "min_p": 0.05, "penalty_repeat": 1.1}
    keys = {f"general.sampling.{k}": v for k, v in sampling.items()} | {"tokenizer.ggml.suppress_tokens": [7, 9999]}
    path = write_gguf(folder, tmp_path / "x.gguf", keys=keys)
    request = chat("Say <|im_end|> twice.", system="Be brief.")
    (token_ids, text), (original_ids, original) = encode(path, request), encode(folder, request)
    assert token_ids == original_ids
    assert text.end_token_ids == original.end_token_ids | {text.vocabulary.id_of("<|endoftext|>")}
    assert list(vars(text.defaults).values()) == [None, *sampling.values(), {7}, set()]


def test_an_unknown_tokenizer_can_be_replaced(tmp_path):
    folder = write_tiny_llama(tmp_path / "tiny")
    path = write_gguf(folder, tmp_path / "x.gguf", keys={"tokenizer.ggml.pre": "new"})
    assert encode(path, chat("Hello"), tokenizer=str(folder))[0] == encode(folder, chat("Hello"))[0]


@pytest.mark.parametrize("template", ["{{ messages[0].content }}", "{{ bos_token }}{{ messages[0].content }}"])
@pytest.mark.parametrize("adds_start", [True, False])
def test_a_chat_gets_the_start_token_that_the_file_asks_for_once(tmp_path, template, adds_start):
    folder = write_tiny_llama(tmp_path / "tiny", chat_template=template)
    path = write_gguf(folder, tmp_path / "x.gguf", keys={"tokenizer.ggml.add_bos_token": adds_start})
    token_ids, text = encode(path, chat("Hi"))
    assert text.vocabulary.decode(token_ids) == "<|im_start|>" * (adds_start or "bos" in template) + "Hi"


@pytest.mark.parametrize("own_type", [gguf.TokenType.NORMAL, gguf.TokenType.USER_DEFINED])
@pytest.mark.parametrize(("start", "ends"), [("<bos>", [2, 3]), ("<s>", [2, 3, 4])])
def test_end_tokens_are_known_by_their_text_and_gemma_4_always_starts(tmp_path, own_type, start, ends):
    keys = {
        "model": "gemma4",
        "tokens": [start, "a", "<eos>", "<turn|>", "</s>", "aa"],
        "token_type": [3, 1, *[int(own_type)] * 3, 1],
        "merges": ["a a"],
        "bos_token_id": 0,
        "add_bos_token": False,
        "add_space_prefix": False,
    }
    tokenizer = rebuilt(tmp_path / "x.gguf", {f"tokenizer.ggml.{key}": value for key, value in keys.items()})
    assert Tokens(read_header([tmp_path / "x.gguf"], "x")).end_ids() == ends
    assert tokenizer.encode("a<turn|>").ids == [0, 1, 3]
    assert Vocabulary(tokenizer).text_bytes(3) == b""
