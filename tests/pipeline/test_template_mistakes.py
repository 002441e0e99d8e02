"""What is said of a template or a condition that cannot work."""

import pytest

from promptmill.pipeline.templates.formulas import Predicate
from promptmill.pipeline.templates.placeholders import foreign_placeholder
from promptmill.pipeline.templates.template import Template

COLUMNS = ["Name", "first name", "text", "answer", "label", "x"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{% if a %}{{ a | lowr }}{% endif %}", "no filter `lowr`. Did you mean `lower`?"),
        ("{{ 1 if a is defind }}", "no test `defind`. Did you mean `defined`?"),
        ("{{ a | map('uper') | list }}", "no filter `uper`"),
        ("{{ a | selectattr('b', 'equals', 1) | list }}", "no test `equals`"),
        ("{{ a.startwith('x') }}", "Did you mean `startswith`?"),
        ("{{ '{0}'.format(a) }}", "no function `format`"),
        ("{{ len(a) }}", "Did you mean `| length`?"),
        ("{{ a }", "a {{ is never closed"),
        ("{{ a", "a {{ is never closed"),
        ("{% if a }", "a {% is never closed"),
        ("{% for b in a %}{% if b %}{% endif %}", "this `for` has no {% endfor %}"),
        ("{{ first name }}", "`name` is out of place"),
    ],
)
def test_a_mistake_in_a_template_is_refused_with_its_line(line, cause):
    with pytest.raises(ValueError) as error:
        Template(f"One {{{{ a }}}}\n{line}\nthree\nfour {{{{ a }}}}")
    assert str(error.value).startswith("line 2 of the template: ")
    assert cause in str(error.value)


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("a | lenght > 3", "Did you mean `length`?"),
        ("a is numbr", "Did you mean `number`?"),
        ("a = 1", "write =="),
        ("a && b", "write `and`"),
        ("a || b", "write `or`"),
        ("a AND b", "lower case"),
        ("a == 'x", "quote is never closed"),
        ("a == ‘x’", "curly"),
        ("(a > 1", "closing )"),
        ("a >", "breaks off"),
        ("a > 0,5", "with a point"),
        ("'a > 1'", "in quotes"),
        ("{{ a }} > 1", "no braces"),
    ],
)
def test_a_mistake_in_a_condition_is_refused(condition, cause):
    with pytest.raises(ValueError) as error:
        Predicate(condition)
    assert cause in str(error.value)


@pytest.mark.parametrize(
    "placeholder",
    [
        *("{name}", "{ name }", "{NAME}", "{first name}", "{name!r}", "{name:>10}", "{row['name']}", "{ name }}"),
        *("${name}", "$name", "#{name}", "%(name)s", "%NAME%", "<name>", "<<name>>", "[[name]]", "[First Name]"),
    ],
)
def test_a_column_in_another_syntax_is_found(placeholder):
    assert f"`{placeholder}`" in foreign_placeholder(f"Does {placeholder} look real?", COLUMNS)
    assert foreign_placeholder(f"Does {placeholder} look real?", ["other"]) is None


@pytest.mark.parametrize("source", ["{{ text }} by {name}", '{"who": "{name}"}', "$text and $name", r"One\n{name}"])
def test_it_is_found_among_other_things(source):
    assert foreign_placeholder(source, COLUMNS)


@pytest.mark.parametrize(
    "source",
    [
        "{{ name }} {{name}} {{ row['name'] }} {% if a[name] %}{% endif %} {# {name} #} {% raw %}{name}{% endraw %}",
        'Reply as {"name": "...", "label": ["text"]} or {name: string} or {name, label}.',
        "Put it in <answer></answer>, or in <label> tags. See [text](page.html).",
        "{{ text }}\nReply as <label>: [answer]",
        r"Solve $x$ and $x + 1$, and give \boxed{answer} or \frac{1}{x}. It costs $5, or 5% (name it).",
    ],
)
def test_json_and_prose_raise_no_alarm(source):
    assert foreign_placeholder(source, COLUMNS) is None
