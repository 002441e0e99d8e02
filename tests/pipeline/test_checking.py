"""A recipe's file: how it is read, and what is said of a bad one."""

import json
import time

import jsonschema
import pytest

from promptmill.client.errors import BadInput
from promptmill.client.recipes import checked_recipe, open_recipe
from promptmill.client.reporting import Reporter

ASK = "steps:\n  - generate:\n      into: a\n      prompt: '{{ topic }}'\n"


@pytest.fixture
def check(folder):
    (folder / "in.csv").write_text("Topic,size\ncats,1\n")

    def checked(text, input_name="in.csv", encoding="utf-8"):
        (folder / "r.yaml").write_bytes(text.encode(encoding))
        with checked_recipe(open_recipe((folder / "r.yaml").relative_to(folder)), input_name, Reporter()) as found:
            return found.recipe.as_given()

    return checked


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (ASK + "      temprature: 1\n", ["line 5, step 1 (generate)", "Did you mean `temperature`"]),
        (ASK + "      shema: {}\n", ["line 5", "Did you mean `schema`"]),
        (ASK + "  - kep: a\n", ["line 5, step 2", "Did you mean `keep`"]),
        (ASK + "  - keep: sise > 1\n", ["line 5, step 2 (keep)", "Did you mean `size`"]),
        (ASK + "  - keep: a >> 1\n", ["line 5", "not an expression"]),
        (ASK + "  - keep: b\n  - set: {b: x}\n", ["line 5", "no earlier step"]),
        (ASK + "  - set: {A: x}\n", ["line 5", "overwrite the column `a`"]),
        (ASK.replace("into: a", "into: topic"), ["line 3", "overwrite the column `Topic`"]),
        (ASK + "      rename:\n        flow: problem\n", ["line 6", "no further column `flow`. Did you mean `flaw`"]),
        (ASK + "      rename: {seed: luck}\n", ["line 5", "It has flaw."]),
        (ASK + "      samples: many\n", ["line 5", "must be an integer"]),
        (ASK + "      n: 2\n", ["line 5", "`samples`"]),
        (ASK + "      tool_choice: required\n", ["line 2", "no `tools`"]),
        (ASK + "defaults:\n  tools: [{type: function, function: {name: f}}]\n", ["line 6", "in a step"]),
        (ASK + "      must_match: '('\n", ["line 5", "regular expression"]),
        (ASK + "      schema: {type: object}\n      stop: x\n", ["line 2", "`stop`"]),
        (ASK + "      schema: missing.json\n", ["line 5", "Cannot read"]),
        (ASK + "      into: b\n", ["line 5", "given twice"]),
        (ASK + "    keep: a\n", ["line 5", "its own dash"]),
        (ASK + "\t- keep: a\n", ["line 5", "spaces"]),
        (ASK + '      regex: "\\d+"\n', ["line 5", "single quotes"]),
        (ASK + "output:\n  colums: [a]\n", ["line 6", "Did you mean `columns`"]),
        (ASK + "output:\n  columns:\n    - a\n    - topik\n", ["line 8", "Did you mean `topic`"]),
        (ASK + "max_attempts: 4\n", ["line 5", "`target`"]),
        (ASK.replace("'", ""), ["line 4", "quotes"]),
        (ASK.replace("'{{ topic }}'", "Question: why"), ["line 4", "quotes"]),
        (ASK.replace("'{{ topic }}'", "'{{ topic }'"), ["line 4, step 1 (generate)", "template"]),
        (ASK.replace("'{{ topic }}'", "!!python/name:os.getcwd ''"), ["line 4", "tags"]),
        (ASK.replace("      ", "    "), ["line 3", "indented"]),
        ("steps:\n  - sample:\n      columns:\n        x: {min: 2, max: 1}\n", ["line 4", "`min` above"]),
        (ASK + "  - set:\n" + "".join(f"      c{n}: x\n" for n in range(501)), ["limit of 500"]),
        ("", ["line 1", "`steps` is required"]),
        ("- keep: a\n", ["line 1", "must be an object"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_an_error_names_its_line_and_cause(check, text, words):
    with pytest.raises(BadInput) as refusal:
        check(text)
    assert all(word in str(refusal.value) for word in ["r.yaml, ", *words]), refusal.value


def test_a_recipe_without_sample_needs_an_input(check):
    with pytest.raises(BadInput, match="needs an input"):
        check(ASK, None)


def test_values_stay_as_they_were_typed(check):
    text = """
steps:
  - sample: {columns: {x: [no, 007, 3.10, 2024-01-01, 1:30, 7, 0.5, true], y: {no: 1, 12: 0.50}}}
  - decide: {into: d, prompt: x, labels: [1, true, no]}
  - generate: &shared {into: g, prompt: x, temperature: 0.70, must_finish: True}
  - generate: {<<: *shared, into: h}
"""
    sample, decide, _, merged = (next(iter(step.values())) for step in check(text, None)["steps"])
    assert sample["columns"] == {
        "x": ["no", "007", "3.10", "2024-01-01", "1:30", 7, 0.5, True],
        "y": {"no": 1, "12": 0.5},
    }
    assert decide["labels"] == ["1", "true", "no"]
    assert merged == {"into": "h", "prompt": "x", "temperature": 0.7, "must_finish": True}


def test_a_file_gives_the_same_recipe_however_it_was_saved(check, folder):
    text = ASK + "      system: Café\n      schema: {type: string}\n"
    (folder / "s.json").write_text('{\n\t"type": "string"\n}')
    forms = [(text.replace("\n", "\r\n"), "utf-8-sig"), (text, "utf-16"), (json.dumps(check(text)), "ascii")]
    for form, encoding in [*forms, (text.replace("{type: string}", "s.json"), "utf-8")]:
        assert check(form, encoding=encoding) == check(text)


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
        "a: &a [*a]\n",
        "a: &a {<<: *a}\n",
        "[" * 200_000,
        "#" * 2**21,
    ],
    ids=["doubling", "cycle", "merged cycle", "deep", "large"],
)
def test_a_file_cannot_blow_up(check, text):
    began_s = time.process_time()
    with pytest.raises(BadInput, match=r"more than|limit"):
        check(text)
    assert time.process_time() - began_s < 10


def test_the_ready_recipes_are_valid_and_fit_the_schema(check, offline, folder):
    (folder / "all.csv").write_text("path,text,prompt\na,b,c\n")
    schema = json.loads(offline("recipe", "--schema").stdout)
    names = [line.split()[0] for line in offline("recipe").stdout.splitlines()]
    assert names == ["conversations", "instructions", "labels", "preferences", "qa", "summaries"]
    for name in names:
        check(offline("recipe", name).stdout, "all.csv")
        jsonschema.validate(open_recipe(folder / "r.yaml").data, schema)
    assert "Did you mean `labels`" in offline("recipe", "label", code=2).stderr
