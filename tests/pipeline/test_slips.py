"""A slip in a recipe's text is reported at its own line, in plain words."""

import random
import re

import pytest

from promptmill.core.outcomes import RequestError
from promptmill.files.records import InputError
from promptmill.pipeline.document import ready_recipes, recipe_from_text
from promptmill.pipeline.spec import parse_recipe

JARGON = re.compile(r"while (parsing|scanning)|<block|<scalar>|<stream|mapping values|token|flow |simple key")
ASK = "steps:\n  - generate:\n      into: a\n"


def refusal_of(text):
    try:
        document = recipe_from_text(text, "r")
    except InputError as error:
        return str(error)
    try:
        parse_recipe(document.data).check_columns(["path", "text", "prompt"])
    except RequestError as error:
        return document.explain(error)
    return None


def slips_in(line):
    """Each with words of which its message must have one."""
    for found in re.finditer(r"""["'\[\]{}]""", line):
        if not re.search(r"\{\{|\}\}", line[max(0, found.start() - 1) : found.end() + 1]) and "regex" not in line:
            words = "quote" if found[0] in "'\"" else r"never closed|missing|must be an"
            yield line[: found.start()] + line[found.end() :], words
    yield line.replace(" }}", " }", 1), "never closed"
    if line.lstrip().startswith("- "):
        yield from ((line.replace("- ", other, 1), "dash") for other in ("", "  ", "-"))
    yield from ((re.sub(r"^([ -]*[a-z_]+): ?", rf"\1{other}", line), "colon") for other in (" ", ":"))
    yield from (
        (moved, "indent") for moved in (f" {line}", f"  {line}", line.removeprefix(" "), line.removeprefix("  "))
    )
    yield re.sub("^ +", "\t", line), "tab"
    yield f"```\n{line}", "Markdown"


def slipped_recipes():
    for recipe in ready_recipes():
        lines = recipe["text"].split("\n")
        for at, line in enumerate(lines):
            for slipped, words in slips_in(line) if line and not line.startswith("#") else ():
                if slipped.rstrip() != line:
                    yield "\n".join([*lines[:at], slipped, *lines[at + 1 :]]), at + 1, words


def test_slips_in_the_ready_recipes_are_found():
    cases = random.Random(0).sample(list(slipped_recipes()), 40)
    refused = [(message, line, words) for text, line, words in cases if (message := refusal_of(text))]
    assert len(refused) > 30  # the others are still good recipes
    for message, line, words in refused:
        assert re.match(rf"r, line {line}\b.*({words})", message) and not JARGON.search(message), (line, message)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (ASK + '      prompt: "Why?\n      max_tokens: 3\n      system: "Be kind"\n', 4, "quote is never closed"),
        (ASK + "      prompt: 'It's {{ text }}'\n", 4, "ends it early"),
        (ASK + '      prompt: "Say "no" to {{ text }}"\n', 4, "ends it early"),
        (ASK + "      prompt: x\n      stop: [a,\n        b\n  - keep: a\n", 5, "[ is never closed"),
        (ASK + "      prompt: x\n    - keep: a\n", 5, "by 4 spaces, and should be by 2"),
        (ASK + "      prompt: x\n    samples: 2\n", 5, "by 4 spaces, and should be by 6"),
        (ASK + "      - prompt: x\n", 4, "takes no dash"),
        (ASK + "\xa0" * 6 + "prompt: x\n", 4, "spaces of another kind"),
        (f"Here it is:\n\n```yaml\n{ASK}      prompt: x\n```\n", 3, "Markdown"),
        (ASK + "      prompt: Ticket #{{ text }}\n", 4, "begins a comment"),
        (ASK + '      prompt: x\n      must_match: "\\bx"\n', 5, "single quotes"),
        (ASK + "      prompt: x\n      regex: [a-z]+\n", 5, "goes in quotes"),
        (ASK + "      prompt: x\n      regex: (a|b\n", 5, "a ( is never closed"),
        (ASK + "      prompt: x\n      must_match:\n        - a\n        - '[a'\n", 7, "a [ is never closed"),
        (ASK + "      prompt: |\n        One\n\n        {{ text | uper }}\n        two\n", 7, "`upper`"),
        (ASK + "      prompt: >-\n        One\n        {{ text }\n        {{ text }}\n", 6, "never closed"),
        (ASK + "      prompt: |\n        A topic:\n        {{ topic }}\n", 6, "no column `topic`"),
        (ASK + "      prompt: |\n        One\n       two\n", 6, "should be by 8"),
        (ASK + "      prompt: x\n      when: text | lenght > 3\n", 5, "`length`"),
        ("steps:\n  - set:\n      a: x\nmodle: y\n", 4, "Did you mean `model`"),
        (ASK + "      prompt: |\n        x\n      heat: high\n", 6, "Unknown field"),
    ],
)
def test_a_slip_is_named(text, line, words):
    message = refusal_of(text)
    assert re.match(rf"r, line {line}\b", message) and words in message, message
