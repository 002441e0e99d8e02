"""The rules for numbers, yes and no, and missing values, in conditions and templates."""

from collections.abc import Mapping

import pytest

from promptmill.pipeline.templates.columns import RowError
from promptmill.pipeline.templates.formulas import Formula, Predicate
from promptmill.pipeline.templates.template import Template
from promptmill.pipeline.templates.values import number_in, truth_in

BIG = 2**53


@pytest.mark.parametrize(
    ("condition", "cells", "truth"),
    [
        ("a >= b", {"a": "10", "b": "9"}, True),
        ("a > b", {"a": str(BIG + 1), "b": str(BIG)}, True),
        (f"a == {BIG + 1}", {"a": str(BIG)}, False),
        (f"a == {BIG + 1}", {"a": f"{BIG + 1}.00"}, True),
        ("a <= 0.1", {"a": " 0.1 "}, True),
        ("a > 1234 and b < -2", {"a": "1,234.50", "b": "−3"}, True),
        ("1 < a < 5", {"a": "3"}, True),
        ("a + b == 3 and a * 2 == 2 and -a < 0", {"a": "1", "b": "2"}, True),
        ("a + ' ' + b == '1 2'", {"a": "1", "b": "2"}, True),
        ("[a, b] | max == 10", {"a": "9", "b": "10"}, True),
        ("a in [1, 2] and b in ['1', '2']", {"a": "2", "b": 2}, True),
        ("a == b", {"a": "007", "b": "7"}, False),
        ("a == b", {"a": "7.0", "b": "7"}, True),
        ("a == '3.10'", {"a": "3.1"}, False),
        ("'10' == a", {"a": 10}, True),
        ("a == 5", {"a": "five"}, False),
        ("a is gt 9 and a is even", {"a": "10"}, True),
        ("a is number and a > 3", {"a": "N/A"}, False),
        ("a | float(0) < 5", {"a": "N/A"}, True),
        ("a | length == 5 and a.startswith('9') and a[:2] == '90'", {"a": 90210}, True),
        ("a < 'n'", {"a": "3 apples"}, True),
        ("a <= '2024-01-05' and a == '2024-01-05' and a > '2023-12'", {"a": "2024-01-05T00:00:00"}, True),
        ("a < '10:00'", {"a": "09:30"}, True),
        *[("a", {"a": no}, False) for no in ("no", "No", "N", "FALSE", " no. ", "0", "0.0", 0, False, [])],
        *[("a", {"a": yes}, True) for yes in ("yes", "Y", "True", "1", 3, True, ["x"])],
        ("a == true and b == 'true'", {"a": "yes", "b": "TRUE"}, True),
        ("('x' if a else 'y') == 'y'", {"a": "no"}, True),
        ("(a or b) == 'no'", {"a": None, "b": "no"}, True),
        ("order.items is defined", {"order": {"id": 1}}, False),
        ("Main_Topic == '}}'", {"main topic": "}}"}, True),
    ],
)
def test_a_condition_reads_cells_as_people_mean_them(condition, cells, truth):
    assert Predicate(condition)(cells) is truth


@pytest.mark.parametrize("gap", [{}, {"a": None}, {"a": ""}, {"a": " "}, {"a": float("nan")}], ids=str)
def test_a_missing_value_leaves_a_condition_open(gap):
    undecided = ["a", "not a", "a < 3", "not a < 3", "a != 'x'", "a + 1 > 0", "a | int < 3", "a not in [1]", "'x' in a"]
    undecided += ["a.b.c > 1", "a.startswith('x')", "a | lower == 'x'", "a[:1] == 'x'", "a and true", "a or false"]
    holding = ["a or true", "not (a and false)", "a is none", "a is not defined", "a == ''", "a == none"]
    holding += ["a | default(2) == 2", "a | int(2) == 2", "a | length == 0", "a in ['', 'x']", "row['a'] is none"]
    found = {condition: Predicate(condition)(gap) for condition in undecided + holding}
    assert found == dict.fromkeys(undecided) | dict.fromkeys(holding, True)


@pytest.mark.parametrize(
    ("condition", "cell", "fault"),
    [
        *[("a >= b", cell, "is not a number") for cell in ("N/A", "NaN", "inf", "1e999", "1_0", "$5")],
        ("a >= '5'", "N/A", "is not a number"),
        ("a | float < 5", "N/A", "is not a number"),
        ("a | int < 5", "10,5", "decimal comma"),
        ("a == 4.5", "4,5", "decimal comma"),
        ("a > '9,5'", "10,5", "decimal comma"),
        ("a > 3", "1,234", "1234 or 1.234"),
        ("a > 3", "５", "digits 0 to 9"),
        ("a * 2 > 3", "x", "is not a number"),
        ("b / a > 3", "0", "divided"),
        ("a > '$9'", "$10", "is not a number"),
        *[("a > '2024-01-01'", cell, "is not a date") for cell in ("1/5/2025", "unknown")],
        ("a", "maybe", "neither yes nor no"),
        ("not a", "0.03", ">= 0.5"),
        ("a | fromjson", "{x", "`fromjson` cannot take"),
    ],
)
def test_a_cell_that_does_not_fit_is_named(condition, cell, fault):
    with pytest.raises(RowError) as error:
        Predicate(condition)({"a": cell, "b": "5"})
    assert str(error.value).startswith(f'`a` is "{cell}", which ')
    assert fault in str(error.value)


def test_a_semicolon_file_has_decimal_commas():
    assert Predicate("a > 10.4 and b == 0.125", decimal_comma=True)({"a": "10,5", "b": "0.125"})
    assert Formula("{{ a * 2 }}", decimal_comma=True).value({"a": "1.000,25"}) == 2000.5
    assert number_in("a", "1,234", decimal_comma=True) == 1.234
    with pytest.raises(RowError, match="1234 or 1,234"):
        number_in("a", "1.234", decimal_comma=True)


def test_a_cell_alone_is_read_by_the_same_rules():
    assert [number_in("a", cell) for cell in (str(BIG + 1), -BIG - 1, ".5", "", None)] == [
        *(BIG + 1, -BIG - 1, 0.5, None, None)
    ]
    assert [truth_in("a", cell) for cell in ("No", "y", "")] == [False, True, None]


def test_a_condition_knows_the_columns_that_stand_alone():
    assert Predicate("a and not (row['b c'] or d > 1) and e | length and a").bare_columns == ["a", "b c"]


@pytest.mark.parametrize(
    ("source", "cells", "value"),
    [
        ("{{ large or small }}", {"large": "no", "small": "yes"}, "no"),
        ("{{ large or small }}", {"large": None, "small": "yes"}, "yes"),
        ("{% if a %}set{% endif %}", {"a": "0"}, "set"),
        ("{% if a == 5 and a > 4 and b != 'x' %}top{% endif %}", {"a": "5", "b": ""}, "top"),
        ("{{ a * 2 }}", {"a": "5"}, 10),
        ("{{ a * 2 }}", {"a": ""}, None),
        ("{{ a + b }} {{ '-' * 2 }} {{ n ~ n }}", {"a": "x", "b": "y", "n": "1"}, "xy -- 11"),
        ("{{ a.split(',') | sort }}", {"a": "10,9"}, ["9", "10"]),
        ("{{ 'x' if a }}", {"a": False}, None),
        ("{{ (a, row) }}", {"a": 1}, [1, {"a": 1}]),
        ("Order: {{ order.items | default('none') }}", {"order": {"id": 1}}, "Order: none"),
        ("{{ a | map(attribute='keys', default=0) | list }}", {"a": [{"keys": 2}, {}]}, [2, 0]),
        ("{{ a.title | default(b.real) | default('none') }}", {"a": "text", "b": 1}, "none"),
        ("{% for x in a %}{{ loop.index }}{{ loop.cycle('a', 'b') }}{% endfor %}", {"a": [0, 0]}, "1a2b"),
    ],
)
def test_a_template_has_the_same_numbers_and_jinjas_own_truth(source, cells, value):
    assert Formula(source).value(cells) == value


@pytest.mark.parametrize("source", ["{{ b }}", "{{ b + 1 }}", "{{ b > 1 }}", "{{ b | int }}", "{{ b.lower() }}."])
def test_a_template_needs_its_columns(source):
    with pytest.raises(RowError, match="no column `b`"):
        Formula(source).value({"a": 1})


def test_one_row_leaves_nothing_for_the_next():
    template = Template("{% if a %}{% set b = a %}{% endif %}{{ b | default('none') }}")
    assert [template.render({"a": cell}) for cell in ("x", "")] == ["x", "none"]


def test_only_the_columns_in_use_are_looked_up():
    class Sparse(Mapping):
        __iter__ = __len__ = None
        __getitem__ = staticmethod({"a": "2"}.__getitem__)

    assert Predicate("a > 1")(Sparse()) and Formula("{{ a }}!").value(Sparse()) == "2!"


@pytest.mark.parametrize(
    "source",
    [
        "{{ 'a' * 10000000000 }}",
        "{{ [a] * 10000000000 }}",
        "{{ '%9999999999s' % a }}",
        "{{ a * a * a * a * a }}",
        "{{ a.__class__ }}",
        "{% for _ in range(99999) %}{% if a > 1 %}{% endif %}{% endfor %}",
        "{% for _ in range(99) %}{% if a in range(99999) %}{% endif %}{% endfor %}",
    ],
)
def test_the_limits_hold(source):
    with pytest.raises(RowError, match="template"):
        Formula(source).value({"a": "9" * 20})
