"""What evaluation harnesses and other clients of vLLM lean on."""

import pytest
from transformers import AutoTokenizer

from tests.api.helpers import HELD, error_of

TEXT = "Héllo<|im_end|> wörld"
CHAT = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def reference(tiny_model):
    return AutoTokenizer.from_pretrained(tiny_model)


def test_a_text_goes_to_tokens_and_back(on_both, reference):
    token_ids = reference.encode(TEXT, add_special_tokens=False)
    assert on_both.post("/tokenize", prompt=TEXT, add_special_tokens=False, return_token_strs=True) == {
        "count": len(token_ids),
        "max_model_len": 2048,
        "tokens": token_ids,
        "token_strs": reference.convert_ids_to_tokens(token_ids),
    }
    assert on_both.post("/detokenize", tokens=token_ids) == {"prompt": TEXT}
    job = on_both.generate(prompt=TEXT, max_tokens=1)
    assert on_both.post("/tokenize", prompt=TEXT)["count"] == job["usage"]["prompt_tokens"]


@pytest.mark.parametrize("opens_turn", [True, False])
def test_a_conversation_gets_the_templates_tokens(on_sqlite, reference, opens_turn):
    expected = reference.apply_chat_template(CHAT, add_generation_prompt=opens_turn)["input_ids"]
    assert on_sqlite.post("/tokenize", messages=CHAT, add_generation_prompt=opens_turn)["tokens"] == expected


def test_the_info_has_what_lm_eval_reads(on_sqlite, reference):
    info, names = on_sqlite.get("/tokenizer_info"), ("bos_token", "eos_token", "chat_template")
    assert [info[name] for name in names] == [getattr(reference, name) for name in names]


@pytest.mark.parametrize(
    ("path", "body", "status", "said"),
    [
        ("/tokenize", {}, 400, "either"),
        ("/tokenize", {"prompt": "a", "add_generation_prompt": False}, 400, "needs `messages`"),
        ("/tokenize", {"prompt": "a" * 1_000_001}, 400, "1,000,000"),
        ("/tokenize", {"prompt": "a", "model": "gpt-4o"}, 404, "not served"),
        ("/tokenize", {"prompt": "a", "model": HELD}, 503, "worker"),
        ("/detokenize", {"tokens": [1, 99999]}, 400, "99999"),
        ("/v1/embeddings", {"input": "a"}, 404, "needs an embedding model"),
        ("/v1/completions", {"prompt": "a", "guided_choice": ["a"]}, 400, "`choices`"),
        ("/v1/completions", {"prompt": "a", "prompt_logprobs": 2}, 400, "`echo`"),
        ("/v1/chat/completions", {"messages": CHAT, "guided_json": {}}, 400, "`response_format`"),
    ],
)
def test_refusals_say_why(on_sqlite, path, body, status, said):
    assert said in error_of(on_sqlite.http.post(path, json=body), status)["message"]


def test_prompt_logprobs_of_0_scores_the_prompt_as_vllm_words_it(on_sqlite, reference):
    asked = {"prompt": "Hello", "max_tokens": 1}
    (choice,) = on_sqlite.post("/v1/completions", prompt_logprobs=0, **asked)["choices"]
    (echoed,) = on_sqlite.post("/v1/completions", echo=True, logprobs=0, **asked)["choices"]
    first, *scored = choice["prompt_logprobs"]
    assert first is None
    token_ids = on_sqlite.post("/tokenize", prompt="Hello")["tokens"]
    logprobs = [entry[str(token_id)]["logprob"] for entry, token_id in zip(scored, token_ids[1:], strict=True)]
    assert logprobs == echoed["logprobs"]["token_logprobs"][1:-1]
    chat = on_sqlite.post("/v1/chat/completions", messages=CHAT, max_tokens=1, prompt_logprobs=0)
    assert len(chat["prompt_logprobs"]) == chat["usage"]["prompt_tokens"]


def test_curators_probe_finds_rate_limits_although_it_is_refused(on_sqlite):
    reply = on_sqlite.http.post("/v1/chat/completions", json={"messages": []})
    assert reply.status_code == 400
    assert int(reply.headers["x-ratelimit-limit-requests"]) >= 10_000
    assert int(reply.headers["x-ratelimit-limit-tokens"]) >= 10**8
