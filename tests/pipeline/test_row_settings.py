"""Which columns set how their row is generated, and which are data."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from promptmill.core.requests import Sampling
from promptmill.pipeline.cells import Cell
from promptmill.pipeline.row_settings import row_settings
from tests.pipeline.driving import drive

OF_THE_FIRST_RELEASE = {
    *("max_tokens", "min_tokens", "temperature", "top_k", "top_p", "min_p", "seed", "n", "stop", "stop_token_ids"),
    *("ignore_eos", "repetition_penalty", "presence_penalty", "frequency_penalty", "penalty_add", "penalty_decay"),
    *("logit_bias", "logprobs", "prompt_logprobs", "truncate_prompt_tokens", "chat_template_kwargs"),
    *("response_format", "regex", "choices"),
}
WEATHER = "city,temperature\nOslo,1\nLima,21\n"


def test_a_new_sampling_field_never_captures_a_column():
    assert set(row_settings(dict.fromkeys(Sampling.model_fields, 1), frozenset())) == OF_THE_FIRST_RELEASE


@pytest.mark.parametrize("skip_invalid", [False, True])
def test_a_measurement_is_refused_with_both_ways_on(check, plan, skip_invalid):
    spec = {"template": "Describe {{ city }}.", "temperature": 0, "skip_invalid": skip_invalid}
    (error,) = check(WEATHER, **spec)[2].errors
    assert error.code == "unlikely_setting"
    assert all(part in error.message for part in ("line 3", "`temperature`", "ignore_row_settings", "force_row"))
    assert [request.temperature for request in plan(WEATHER, ignore_row_settings=True, **spec)] == [0, 0]
    assert [request.temperature for request in plan(WEATHER, force_row_settings=True, **spec)] == [1, 21]


def test_the_notice_shows_what_a_column_sets(check):
    assert 'stop (such as "Main")' in check("prompt,stop\na,Main\n")[2].summary.notices[0]


def test_an_earlier_runs_columns_are_data(plan):
    answer = {"temperature": 21, "n": 3}
    ours = {"output": json.dumps(answer), "finish_reason": "stop", "seed": 7, "logprobs": [{"token": "a"}]}
    rows = [{"prompt": "a", "top_k": 5, **ours, **answer, "max_tokens": 9}]
    (first,), (second,) = plan(rows, seed=1), plan(rows, seed=2)
    assert len({first.seed, second.seed, 7}) == 3
    assert (first.logprobs, first.temperature, first.top_k, first.max_tokens) == (None, None, 5, 9)


def test_the_users_seed_is_still_a_setting_beside_ours(plan):
    assert (
        plan([{"prompt": "a", "seed": 7, "gen_output": "b", "gen_finish_reason": "stop", "gen_seed": 8}])[0].seed == 7
    )


@pytest.mark.parametrize(
    ("spec", "noticed"),
    [
        ({"stop": ["\\n"]}, True),
        ({"template": "{{ prompt }}\\nAnswer:"}, True),
        ({"stop": ["\n"], "template": "{{ prompt.split('\\n')[0] }}"}, False),
    ],
)
def test_a_typed_backslash_n_gets_a_notice(check, spec, noticed):
    assert ("$'\\n'" in "".join(check("prompt\na\n", **spec)[2].summary.notices)) == noticed


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.floats(0, 2), st.integers(1, 10**6), st.booleans(), st.sampled_from(".,"))
def test_a_cell_sets_what_the_same_json_value_would(temperature, max_tokens, ignore_eos, mark):
    values = {"temperature": temperature, "max_tokens": max_tokens, "ignore_eos": ignore_eos}
    cells = {name.title(): f" {value} ".upper().replace(".", mark) for name, value in values.items()}
    assert row_settings(cells, frozenset()) == values


def test_a_refusal_names_the_other_columns_that_would_be_settings(errors):
    (error,) = errors("city,temperature,stop,system\nLima,21,Park,metric\n", template="{{ city }}")
    assert error.endswith("also covers `stop`, `system`.")


@pytest.mark.parametrize("column", ["system", "stop", "input", "instruction"])
def test_a_column_that_shapes_the_request_is_never_mended(errors, column):
    row = {"instruction": "a", "note": "\ud800"}
    assert [error[:7] for error in errors([row, row | {column: "\ud800"}])] == ["line 2:"]


def test_a_setting_on_a_few_lines_of_requests_needs_no_notice(check, plan):
    rows = [{"prompt": "a"}, {"messages": [{"role": "user", "content": "b"}]}, {"prompt": "c", "temperature": 0.9}]
    assert check(rows)[2].summary.notices == []
    assert [request.temperature for request in plan(rows, temperature=0)] == [0, 0, 0.9]
    assert check([row | {"temperature": 1} for row in rows])[2].summary.notices
    assert check("prompt,temperature\na,\nb,\nc,0.9\n")[2].summary.notices


@pytest.mark.parametrize(
    ("kind", "own"),
    [
        ("generate", {"max_tokens": "lots"}),
        ("generate", {"max_tokens": [5]}),
        ("decide", {"chat_template_kwargs": "on"}),
    ],
)
def test_an_unchecked_setting_gets_as_far_as_its_job_which_is_refused(tmp_path, kind, own):
    def refusing(request):
        assert Cell("m", request).max_tokens < 0 or kind == "decide"  # so no cached answer serves it
        return {"code": "invalid_value", "message": "Refused."}

    step = {"into": "a", "prompt": "{{ topic }}", "settings_from_columns": True}
    run = drive(tmp_path, {"steps": [{kind: step}]}, [{"topic": "t"} | own], model=refusing)
    assert [reason for _, reason, *_ in run.rejected] == ["invalid_value"]
