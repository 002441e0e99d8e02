"""What sentence-transformers' files decide, long texts, and models that are refused."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from promptmill.core.engine_settings import EngineSettings
from promptmill.models.encoders import tokens as tokens_module
from promptmill.models.encoders.tokens import Frame, Tokens
from promptmill.models.errors import ModelError
from promptmill.worker.engine.loading import open_model
from tests.models.encoders.tiny import MAX_TOKENS, PIECES, WIDTH, write_json, write_modules, write_tiny_encoder

TEXTS = ["my card was charged twice", "the cat sat", "Quartz!"]
SETTINGS = "config_sentence_transformers.json"
MEAN = ("Pooling", {"pooling_mode": "mean"})


@pytest.fixture
def folder(tmp_path):
    return write_tiny_encoder(tmp_path / "model")


@pytest.fixture
def results(load, folder):
    def of_texts(texts=TEXTS, prompt=None):
        encoder = load(folder, "bf16")
        return encoder.run(encoder.tokenize(texts, prompt))

    return of_texts


def change(path, **fields):
    write_json(path, (json.loads(path.read_text()) if path.exists() else {}) | fields)


def test_the_default_encoder_knows_a_paraphrase(load):
    encoder = load("sentence-transformers/all-MiniLM-L6-v2")
    first, same, other = encoder.run(encoder.tokenize(["I was charged twice", "My card was billed two times", "A dog"]))
    assert (encoder.task, encoder.dimensions, encoder.max_tokens) == ("embed", 384, 256)
    assert first @ first == pytest.approx(1, abs=1e-5)
    assert first @ same > 0.6 > 0.2 > first @ other


def test_both_spellings_of_pooling_give_every_mode(folder, results):
    flags = ["cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"]
    write_modules(folder, ("Pooling", {f"pooling_mode_{flag}": True for flag in reversed(flags)}))
    older = results([""])  # its two special tokens are the first and the last
    first, peak, mean, by_root, weighted, last = older.reshape(6, WIDTH)
    expected = [np.maximum(first, last), (first + last) / 2, (first + last) / 2**0.5, (first + 2 * last) / 3]
    np.testing.assert_allclose([peak, mean, by_root, weighted], expected, atol=1e-6)
    write_modules(folder, ("Pooling", {"pooling_mode": ["lasttoken", "cls"]}))
    assert results([""])[0].tolist() == [*last, *first]


def test_modules_run_in_their_order(folder, results):
    write_modules(folder, MEAN)
    pooled, rng = results(), np.random.default_rng(0)
    shapes = [(20, WIDTH), 20, (9, 20), (9, 20), 9, 9]
    first, bias, second, bypass, gain, shift = (rng.normal(size=shape).astype(np.float32) / 5 for shape in shapes)
    plain = {"out_features": 9, "bias": False, "use_residual": True, "activation_function": "torch.nn.modules.ReLU"}
    modules = [
        ("Dense", {"out_features": 20}),
        ("Dropout", {}),
        ("Dense", plain),
        ("LayerNorm", {}),
        ("Normalize", None),
    ]
    write_modules(folder, MEAN, *modules)
    save_file({"linear.weight": first, "linear.bias": bias}, folder / "2_Dense/model.safetensors")
    save_file({"linear.weight": second, "residual.weight": bypass}, folder / "4_Dense/model.safetensors")
    save_file({"norm.weight": gain, "norm.bias": shift}, folder / "5_LayerNorm/model.safetensors")
    x = np.tanh(pooled @ first.T + bias)
    x = np.maximum(x @ second.T, 0) + x @ bypass.T
    x = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True) * gain + shift
    np.testing.assert_allclose(whole := results(), x / np.linalg.norm(x, axis=1, keepdims=True), atol=0.01)
    change(folder / SETTINGS, truncate_dim=4)
    assert results().tolist() == whole[:, :4].tolist()


def test_prompts_go_before_the_text(folder, results):
    plain, asked, stored = (
        results([prompt + text for text in TEXTS]).tolist() for prompt in ("", "query: ", "passage: ")
    )
    assert results(prompt="query").tolist() == plain
    change(
        folder / SETTINGS, prompts={"query": "query: ", "passage": "passage: ", "none": ""}, default_prompt_name="query"
    )
    assert results().tolist() == results(prompt="query").tolist() == asked
    assert results(prompt="document").tolist() == stored
    assert results(prompt="none").tolist() == plain
    with pytest.raises(ValueError, match=r"no prompt named 'title'.* query, document"):
        results(prompt="title")


def test_pooling_may_leave_the_prompt_out(folder, results):
    change(folder / SETTINGS, prompts={"query": "query: "})
    write_modules(folder, ("Pooling", {"pooling_mode": ["mean", "lasttoken"], "include_prompt": False}))
    with_prompt, without = results([""], "query").reshape(2, -1), results([""]).reshape(2, -1)
    assert with_prompt[0].tolist() == with_prompt[1].tolist()
    assert without[0].tolist() != without[1].tolist()


def test_the_length_is_that_of_sentence_transformers_within_the_positions(load, folder):
    assert load(folder).max_tokens == MAX_TOKENS
    change(folder / "tokenizer_config.json", model_max_length=10**30)
    assert load(folder).max_tokens == 2 * MAX_TOKENS
    change(folder / "sentence_bert_config.json", max_seq_length=12)
    encoder = load(folder)
    fitting, long = encoder.tokenize(["cat " * 10, "cat " * 11])
    assert encoder.run([fitting]).tolist() == encoder.run([encoder.truncated(long)]).tolist()
    with pytest.raises(ValueError, match="13 tokens"):
        encoder.run([fitting, long])


def test_a_list_of_word_pieces_serves_as_the_tokenizer(folder, results):
    expected = results()
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.txt").write_text("\n".join(PIECES))
    assert results().tolist() == expected.tolist()


def test_a_text_of_several_slices_has_the_same_tokens(load, folder, monkeypatch):
    encoder, texts = load(folder), ["a", "my quartz cat " * 900, ("the dog " * 200, "sat " * 900), "on"]
    expected = [tokens.ids for tokens in encoder.tokenize(texts)]
    monkeypatch.setattr(tokens_module, "SLICE_CHARS", 2000)
    monkeypatch.setattr("promptmill.models.long_text.SLICE_CHARS", 2000)
    assert [tokens.ids for tokens in encoder.tokenize(texts)] == expected


def test_pairs_are_truncated_as_the_tokenizer_would(load, folder):
    encoder = load(folder)
    pairs = [("cat " * first, "dog " * second) for first in (0, 3, 14, 15, 16, 40) for second in (1, 14, 15, 16, 40)]
    ours = [encoder.truncated(tokens).ids for tokens in encoder.tokenize(pairs)]
    encoder.tokenizer.enable_truncation(MAX_TOKENS)
    assert ours == [encoder.tokenizer.encode(*pair).ids for pair in pairs]


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 3), st.integers(0, 90), st.integers(0, 90), st.integers(8, 40))
def test_windows_fit_and_lose_no_token(prompt, first, second, max_tokens):
    tokens = Tokens(Frame([-1], [-2], [-2], True), [-3] * prompt, list(range(first)), list(range(100, 100 + second)))
    windows = tokens.windows(max_tokens)
    assert all(len(window.ids) == len(window) <= max_tokens and window.prompt == tokens.prompt for window in windows)
    assert {token_id for window in windows for token_id in window.ids} == set(tokens.ids)


def test_a_prompts_last_space_does_not_repeat_the_first_word_in_every_window():
    tokenizer = Tokenizer(models.WordLevel({"▁": 0, "▁query:": 1, "▁a": 2, "▁cat": 3}, "▁"))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    [tokens] = tokens_module.Reader(tokenizer, "test").tokenize(["cat a a a"], "query: ")
    assert [window.ids for window in tokens.windows(3)] == [[1, 3, 2], [1, 2, 2]]


def test_a_long_text_gets_the_mean_of_its_windows(load, folder):
    encoder = load(folder)
    long, *halves = encoder.tokenize(["cat " * 20 + "sat " * 20, "cat " * 20, "sat " * 20])
    mean = encoder.run(halves).mean(axis=0)
    whole = encoder.combined(encoder.run(encoder.windows(long)))
    np.testing.assert_allclose(whole, mean / np.linalg.norm(mean), atol=1e-6)


def test_a_score_has_the_activation_that_the_files_name(load, tmp_path):
    folder, pairs = write_tiny_encoder(tmp_path / "model", "score"), [("a cat", text) for text in TEXTS]
    usual = load(folder)
    change(folder / "config.json", sbert_ce_default_activation_function="torch.nn.modules.linear.Identity")
    raw = load(folder)
    assert (usual.task, usual.squashes_scores, raw.squashes_scores) == ("score", True, False)
    logits = raw.run(raw.tokenize(pairs))
    np.testing.assert_allclose(usual.run(usual.tokenize(pairs)), 1 / (1 + np.exp(-logits)), rtol=1e-5)


def test_labels_that_may_apply_together_have_probabilities_of_their_own(load, tmp_path):
    folder = write_tiny_encoder(tmp_path / "model", "classify")
    single = load(folder)
    change(folder / "config.json", problem_type="multi_label_classification")
    sequences = single.tokenize(TEXTS)
    odds = 1 / (1 / load(folder).run(sequences) - 1)
    np.testing.assert_allclose(odds / odds.sum(axis=1, keepdims=True), single.run(sequences), rtol=1e-4)


def test_int4_runs_as_int8_and_says_so(load, folder):
    encoder = load(folder, "int4")
    assert encoder.precision == "int8"
    assert "runs in int8" in encoder.notices[0]


def test_a_weight_that_is_no_number_shows_in_the_result(load, folder):
    tensors = load_file(folder / "model.safetensors")
    tensors["embeddings.word_embeddings.weight"][PIECES.index("cat"), 0] = np.nan
    save_file(tensors, folder / "model.safetensors")
    encoder = load(folder)
    assert np.isnan(encoder.run(encoder.tokenize(TEXTS))).any(axis=1).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("file", "contents", "message"),
    [
        ("modules.json", [{"type": "sentence_transformers.models.LSTM", "path": ""}], "module .*LSTM, which is not"),
        ("modules.json", [{"type": "own.Transformer", "path": ""}], "module own.Transformer, which is not"),
        (
            "modules.json",
            [{"type": "sentence_transformers.models.Pooling", "path": ""}],
            "must begin with a Transformer",
        ),
        ("modules.json", [3], "no list of modules"),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, '`pooling_mode` = "median"'),
        ("sentence_bert_config.json", {"transformer_task": "fill-mask"}, "`transformer_task`"),
        ("config.json", {"model_type": "nomic_bert"}, "'nomic_bert' encoder. Built in: bert"),
        ("config.json", {"position_embedding_type": "relative_key"}, "`position_embedding_type`"),
        ("config.json", {"auto_map": {"AutoModel": "own.Model"}}, "code of its own"),
        ("config.json", {"num_hidden_layers": 1}, "does not use: encoder.layer.1"),
        ("config.json", {"vocab_size": 9}, "the model only 9"),
    ],
)
def test_what_cannot_run_is_refused_by_name(load, folder, file, contents, message):
    change(folder / file, **contents) if isinstance(contents, dict) else write_json(folder / file, contents)
    with pytest.raises(ModelError, match=message):
        load(folder)


def test_a_head_for_each_token_is_refused(load, folder):
    (folder / "modules.json").unlink()
    change(folder / "config.json", architectures=["BertForTokenClassification"])
    with pytest.raises(ModelError, match="is a BertForTokenClassification"):
        load(folder)


def test_one_kind_of_model_is_not_taken_for_the_other(load, folder, tiny_model):
    with pytest.raises(ModelError, match="is a language model, not an encoder"):
        load(tiny_model)
    with pytest.raises(ModelError, match="is an encoder, not a language model"):
        open_model(EngineSettings(model=str(folder)))
