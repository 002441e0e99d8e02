"""A file and a spec to requests."""

import pytest

from promptmill.core.outcomes import RequestError
from promptmill.core.validation import validate
from promptmill.pipeline.dataset import DatasetSpec
from promptmill.pipeline.survey import MAX_LISTED_LINES


def test_a_prompt_is_a_user_turn_unless_raw(plan):
    assert plan([{"prompt": "Hi"}])[0].as_user_turn
    assert not plan([{"prompt": "Hi"}], raw=True)[0].as_user_turn


def test_a_template_finds_columns_whatever_their_case_and_spacing(plan):
    template = "{{ main_topic }} at {{ row['Price (USD)'] }}"
    assert plan("Main Topic,Price (USD)\ntea,007\n", template=template)[0].prompt == "tea at 007"


@pytest.mark.parametrize(
    ("template", "row", "prompt"),
    [
        ("{{ range }} {{ self }}", {"Range": "far", "self": "me"}, "far me"),
        ("{{ order.items }} {{ row.values }}", {"order": {"items": ["tea"]}, "values": "kind"}, '["tea"] kind'),
        ("{% for _ in range(2) %}{% for k, v in row.items() %}{{ v }}{% endfor %}{% endfor %}", {"items": "a"}, "aa"),
        ("{{ row }} {{ row | tojson }} {{ row.keys() }}", {"a": 1}, '{"a": 1} {"a": 1} ["a"]'),
    ],
)
def test_a_template_prints_cells_and_never_pythons_objects(plan, template, row, prompt):
    assert plan([row], template=template)[0].prompt == prompt


def test_a_method_without_brackets_is_an_error(errors):
    assert "`upper` is a function" in errors("topic\ntea\n", template="{{ topic.upper }}")[0]


def test_a_hyphen_in_a_name_gets_a_suggestion(errors):
    assert "Did you mean `main_topic`?" in errors("main-topic\ntea\n", template="{{ main-topic }}")[0]


def test_a_gap_in_a_prompt_gets_a_notice(check):
    (notice,) = check("a,b\n1,2\n3,\n4,\n", template="{{ a }} for {{ b }}")[2].summary.notices
    assert "`b`" in notice
    assert "line 3" in notice


def test_a_cell_is_never_template_code(plan):
    cell = "{{ 7 * 7 }} {% raw %} <b>"
    assert plan([{"topic": cell}], template="On {{ topic }}")[0].prompt == f"On {cell}"


def test_the_system_prompt_is_a_template_and_yields_to_a_rows_own(plan):
    own = [{"role": "system", "content": "Own"}, {"role": "user", "content": "B"}]
    first, second = plan([{"prompt": "A", "tone": "dry"}, {"messages": own, "tone": "x"}], system="Be {{ tone }}")
    assert [message.content for message in first.messages] == ["Be dry", "A"]
    assert [message.content for message in second.messages] == ["Own", "B"]


@pytest.mark.parametrize("spec", [{"template": "On {{ topik }}"}, {"prompt_column": "topik"}])
def test_a_misspelt_column_is_one_error_that_suggests_the_right_one(errors, spec):
    (error,) = errors("id,Topic\n1,a\n2,b\n", **spec)
    assert "`topik`" in error
    assert "Did you mean `topic`?" in error


@pytest.mark.parametrize(
    "template",
    [
        "{{ topic.__class__ }}",
        "{{ (topic | string) * 10000000000 }}",
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}{{ topic }}",
    ],
)
def test_a_template_cannot_reach_python_or_run_away(errors, template):
    (error,) = errors([{"topic": "a"}], template=template)
    assert "template" in error


@pytest.mark.parametrize("work", ["'b' in topic", "topic is lower", "topic | wordcount", "topic.endswith(topic)"])
def test_a_template_pays_for_what_it_searches(errors, work):
    template = "{% for _ in range(9999) %}{% if " + work + " %}{% endif %}{% endfor %}."
    assert "too many operations" in errors([{"topic": "a" * 100_000}], template=template)[0]


def test_rows_set_their_own_sampling_over_the_runs(plan):
    own, blank = plan("prompt;Temperature;Max Tokens;seed\na;0,5;7;11\nb;;;\n", temperature=1.5)
    assert (own.temperature, own.max_tokens, own.seed) == (0.5, 7, 11)
    assert (blank.temperature, blank.max_tokens) == (1.5, 512)


def test_a_column_that_the_template_uses_is_not_a_setting(plan):
    assert plan("temperature\n-40\n", template="It is {{ temperature }}")[0].temperature is None


def test_row_settings_can_be_turned_off(plan, errors):
    assert "`dataset.ignore_row_settings`" in errors("prompt,seed\na,sunflower\n")[0]
    assert len(plan("prompt,seed\na,sunflower\n", ignore_row_settings=True)) == 1


BAD_ROWS = [{"prompt": "ok"}, {"prompt": 5}, {"prompt": "a", "max_token": 5}, {"prompt": "a", "top_p": 2}, None, {}]


def test_all_bad_rows_are_listed_with_field_and_limit(errors):
    expected = ["line 2: `prompt` must be", "line 3: Unknown field `max_token`", "line 4: Invalid `top_p`", "line 5"]
    found = errors(BAD_ROWS)
    assert len(found) == 5
    assert all(map(str.startswith, found, expected))
    assert "less than or equal to 1" in found[2]


def test_lines_beyond_the_explained_ones_are_still_numbered(check):
    report = check([{"prompt": "ok"}] + [None] * (MAX_LISTED_LINES + 2))[2]
    assert list(report.unlisted_lines) == [MAX_LISTED_LINES + 2, MAX_LISTED_LINES + 3]


def test_skip_invalid_goes_on_and_the_limit_counts_good_rows(plan):
    rows = [*BAD_ROWS, {"prompt": "two"}, {"prompt": "three"}]
    assert [request.prompt for request in plan(rows, skip_invalid=True, limit=2)] == ["ok", "two"]


def test_samples_get_different_seeds_even_where_the_row_has_one(plan):
    requests = plan([{"prompt": "a", "seed": 5}, {"prompt": "b"}], samples=3, seed=1)
    assert [request.prompt for request in requests] == list("aaabbb")
    assert requests[0].seed == 5
    assert len({request.seed for request in requests}) == 6


def json_schema(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"template": "{{ a"}, "line 1 of the template"),
        ({"template": "{% include 'a.txt' %}"}, "not available"),
        ({"regex": "a", "stop": "b"}, "`stop` cannot go with"),
        ({"regex": "(a"}, "`regex`"),
        ({"must_match": ["(?=a)"]}, "look-around"),
        (json_schema({"type": "array", "items": {"type": "strnig"}}), "at #/items"),
        (json_schema({"type": "integer", "minimum": 3, "maximum": 2}), "schema"),
        (json_schema({"$ref": "other.json"}), "schema"),
        (json_schema({"name": "string", "age": "integer"}), "not an example"),
        ({"target": 5, "max_attempts": 4}, "below `target`"),
        ({"regex": "a", "choices": ["a"]}, "at most one"),
    ],
)
def test_a_spec_that_cannot_work_is_refused(spec, cause):
    with pytest.raises(RequestError) as refusal:
        validate(DatasetSpec, spec)
    assert cause in refusal.value.message
