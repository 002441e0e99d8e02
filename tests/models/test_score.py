import json
import math

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from tokenizers import Tokenizer, processors

from promptmill.cli.main import main
from promptmill.models.vocabulary import Vocabulary
from tests.models.families import reference_logits
from tests.models.running import FIXTURES, copy_of, logits_of

TEXT = "The water in the café's kettle boils, and then it cools again.\n" * 14
VOCAB_SIZE = 268


def run(model, *arguments, data=TEXT):
    return CliRunner().invoke(main, ["score", "-", "--model", str(model), "--threads", "1", *arguments], input=data)


def scored(model, *arguments, **options):
    result = run(model, "--json", *arguments, **options)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.mark.parametrize("opening", [[], [1]])
def test_perplexity_is_that_of_transformers(family, tmp_path, opening):
    folder, model = family("qwen3")
    folder = copy_of(folder, tmp_path)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    token_ids, stride = tokenizer.encode(TEXT).ids, 300 - len(opening)
    if opening:
        tokenizer.post_processor = processors.TemplateProcessing("S $A", special_tokens=[("S", 1)])
        tokenizer.save(str(folder / "tokenizer.json"))
    losses = []
    for start in range(0, len(token_ids), stride):
        window = opening + token_ids[start : start + stride]
        logits = torch.tensor(reference_logits(model, window)[:-1, :VOCAB_SIZE])
        losses += torch.nn.functional.cross_entropy(logits, torch.tensor(window[1:]), reduction="none").tolist()

    score = scored(folder, "--precision", "fp32", "--window", "300")
    assert (score["windows"], score["scored_tokens"], score["reference"]) == (3, len(losses), None)
    assert score["mean_nll"] == pytest.approx(np.mean(losses), abs=1e-5)
    assert score["perplexity"] == pytest.approx(math.exp(np.mean(losses)), rel=1e-4)


@pytest.mark.parametrize("name", ["sam2", "recursive-compressor"])
def test_the_kl_is_from_the_reference(name):
    folder, limits = FIXTURES / name, ("--window", "50", "--max-windows", "1")
    window = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(TEXT).ids[:49]
    own, exact = (torch.tensor(logits_of(folder, window, p)).double().log_softmax(1) for p in ("int8", "fp32"))
    reference = scored(folder, "--compare", "fp32", *limits)["reference"]
    kl = torch.nn.functional.kl_div(own, exact, log_target=True, reduction="batchmean").item()
    assert reference["mean_kl"] == pytest.approx(kl, rel=1e-4)
    assert reference["top_token_agreement"] == (own.argmax(1) == exact.argmax(1)).double().mean()
    assert reference["mean_nll"] == scored(folder, "--precision", "fp32", *limits)["mean_nll"]
    assert f"int8 against fp32: KL {kl:.6f}" in run(folder, "--compare", "fp32", *limits).stdout


def test_only_the_start_of_a_large_file_is_tokenized(tiny_model, monkeypatch):
    limits, lengths, encode = ("--window", "50", "--max-windows", "2"), [], Vocabulary.encode
    expected = scored(tiny_model, *limits)

    def watched(vocabulary, text, **options):
        lengths.append(len(text))
        return encode(vocabulary, text, **options)

    monkeypatch.setattr(Vocabulary, "encode", watched)
    assert scored(tiny_model, *limits, data=TEXT * 100) == expected
    assert expected["scored_tokens"] == 98
    assert max(lengths) < 2 * len(TEXT)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_windows_saves_it(tiny_model, encoding):
    text = TEXT + "La crème brûlée était très froide.\n" * 4  # one accented word does not tell a code page
    saved = text.replace("\n", "\r\n").encode(encoding)
    assert scored(tiny_model, data=saved) == scored(tiny_model, data=text.encode())


@pytest.mark.parametrize(
    ("arguments", "data", "named"),
    [
        ([], "", "too short"),
        ([], "a", "too short"),
        ([], "é\n".encode() + b"\xff\xfe\xfd", "Line 2 holds bytes"),
        (["--window", "5000"], TEXT, "context's 2048 tokens"),
        (["--encoding", "klingon"], TEXT, "--encoding"),
    ],
)
def test_bad_input_is_explained(tiny_model, arguments, data, named):
    result = run(tiny_model, *arguments, data=data)
    assert result.exit_code != 0
    assert named in result.stderr
