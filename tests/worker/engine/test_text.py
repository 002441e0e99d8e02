"""Prompts on the way in, and text on the way out."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, processors

from promptmill.core.outcomes import RequestError
from promptmill.worker.engine.answers.detokenizer import Detokenizer
from tests.tiny_models import write_tiny_llama
from tests.worker.engine.driving import answer, engine_for, generate, task

START = 1
USER = [{"role": "user", "content": "hi"}]


def test_no_part_of_a_stop_string_leaks():
    stopped = Detokenizer(["DEFGHIJ"])
    assert [stopped.add(piece) for piece in (b"DEF", b"G", b"HI", b"J")] == [""] * 4
    assert stopped.stopped
    cut_off = Detokenizer(["DEFGHIJ"])
    assert [cut_off.add(b"DEF"), cut_off.add(b"G"), cut_off.flush()] == ["", "", "DEFG"]


def test_a_character_split_over_tokens_comes_whole():
    detokenizer = Detokenizer([])
    assert [detokenizer.add(bytes([byte])) for byte in "🔥é".encode()[:-1]] == ["", "", "", "🔥", ""]
    assert detokenizer.flush() == ""


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("abé🔥", max_size=25), st.lists(st.text("abé🔥", min_size=1, max_size=4), max_size=3), st.integers(1, 5))
def test_the_stream_is_the_text_up_to_the_first_stop(text, stops, token_bytes):
    data, detokenizer, streamed, seen = text.encode(), Detokenizer(stops), "", ""
    for start in range(0, len(data), token_bytes):
        streamed += detokenizer.add(data[start : start + token_bytes])
        seen = data[: start + token_bytes].decode(errors="ignore")
        assert detokenizer.stopped == any(stop in seen for stop in stops)
        if detokenizer.stopped:
            break
        assert len(seen) - len(streamed) < max(map(len, stops), default=1)
    assert streamed + detokenizer.flush() == seen[: min((seen.find(s) for s in stops if s in seen), default=None)]


def test_a_stop_string_ends_a_real_answer_but_not_before_min_tokens(smol_engine):
    request = {"prompt": "1, 2, 3, 4,", "temperature": 0, "max_tokens": 20, "stop": [", 7", "never"]}
    choice = answer(smol_engine, **request)
    assert (choice.text, choice.finish_reason) == (" 5, 6", "stop")
    assert answer(smol_engine, **request, min_tokens=12).text.startswith(" 5, 6, 7, 8")


def test_text_is_what_the_tokenizer_decodes(engine, tiny_model):
    choice = answer(engine, prompt="hi", max_tokens=500, ignore_eos=True)
    assert Tokenizer.from_file(str(tiny_model / "tokenizer.json")).decode(choice.token_ids).rstrip("\ufffd") == (
        choice.text.rstrip("\ufffd")
    )


def test_there_is_exactly_one_start_token(tmp_path):
    folder = write_tiny_llama(tmp_path, chat_template="{{ bos_token }}{{ messages[0].content }}")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.post_processor = processors.TemplateProcessing(
        "<|im_start|> $A", special_tokens=[("<|im_start|>", START)]
    )
    tokenizer.enable_truncation(2)
    tokenizer.save(str(folder / "tokenizer.json"))
    engine = engine_for(folder)
    for request in ({"messages": USER}, {"prompt": "hi"}, {"prompt": "<|im_start|>hi"}):
        assert engine.prepare(task(0, **request)).prompt.token_ids == [START, *map(tokenizer.token_to_id, "hi")]


def test_a_template_gets_the_jobs_date_and_variables(tmp_path):
    template = "{{ strftime_now('%Y') }}{{ extra | tojson }}{% if think %}<think>\n{% endif %}"
    engine = engine_for(write_tiny_llama(tmp_path, chat_template=template))
    variables = {"extra": "é<", "think": True}
    [outcome] = generate(engine, [{"messages": USER, "chat_template_kwargs": variables, "max_tokens": 1}])
    token_ids = engine.prepare(task(0, messages=USER, chat_template_kwargs=variables)).prompt.token_ids
    assert generate(engine, [{"prompt": token_ids, "max_tokens": 1}])[0].prompt_text == '2025"é<"<think>\n'
    assert outcome.choices[0].reasoning is not None


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "no chat template"),
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
    ],
)
def test_a_conversation_that_cannot_be_rendered_is_refused(tmp_path, template, message):
    with pytest.raises(RequestError, match=message):
        engine_for(write_tiny_llama(tmp_path, chat_template=template)).prepare(task(0, messages=USER))


def test_without_a_template_a_user_turn_is_sent_as_it_is(tmp_path):
    engine = engine_for(write_tiny_llama(tmp_path, chat_template=None))
    assert len(engine.prepare(task(0, prompt="hi", as_user_turn=True)).prompt.token_ids) == 2


def test_the_context_is_a_stated_limit(tmp_path):
    engine = engine_for(write_tiny_llama(tmp_path, max_position_embeddings=48), speculate=4)
    with pytest.raises(RequestError, match=r"49 tokens.*holds 48") as refusal:
        engine.prepare(task(0, prompt=[5] * 49))
    assert refusal.value.code == "context_length_exceeded"
    with pytest.raises(RequestError, match=r"5000000 characters.*holds 48"):
        engine.prepare(task(0, messages=[{"role": "user", "content": "word " * 10**6}]))
    requests = [{"prompt": [5] * 48}, {"prompt": [5] * 40}, {"prompt": [5] * 60, "truncate_prompt_tokens": 44}]
    outcomes = generate(engine, [{**request, "max_tokens": 99, "ignore_eos": True} for request in requests])
    assert [(o.usage.completion_tokens, o.usage.truncated_tokens) for o in outcomes] == [(1, 0), (8, 0), (4, 16)]
    assert {outcome.choices[0].finish_reason for outcome in outcomes} == {"length"}
