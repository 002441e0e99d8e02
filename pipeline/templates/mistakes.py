"""Mistakes in a template's source, each with its line and in plain words."""

import re

from jinja2 import TemplateSyntaxError, nodes

from promptmill.core.validation import suggestion
from promptmill.pipeline.templates.sandbox import METHODS, Sandbox

# Filters that take the name of another filter or of a test, and which of their arguments that is.
_NAMING = {"map": 0, "select": 0, "reject": 0, "selectattr": 1, "rejectattr": 1}
# Debian 12's Python 3.11.2 gets possessive repeats of a group wrong.
_UNCLOSED_TAG = re.compile(r"(?:\{\{(?!\{)(?:(?!\}\}|\{[{%]).)*|\{%(?:(?!%\}|\{[{%]).)*)(?=\{[{%]|\Z)", re.DOTALL)
_BLOCK_TAG = re.compile(r"\{%[-+]?\s*(end)?(if|for)\b")
_PLAIN_WORDS = {
    r"got '='": "to compare, write == in place of =",
    r"unexpected char '&'": "write `and` in place of &",
    r"expected token 'name', got '\|'": "write `or` in place of ||",
    r"unexpected char '!'": "write `not` in place of !",
    r"unexpected char ['\"]['\"]": "a quote is never closed",
    r"unexpected char '[“”‘’]'": "a quote is curly; type it as ' or \"",
    r"unexpected '\}', expected '(.)'": r"a closing \1 is missing",
    r"(?:unexpected|got) 'end of (?:print statement|statement block)'": "the expression is empty or breaks off",
    r"got 'string'": "a quote is missing, or an operator before a text in quotes",
    r"got '(AND|OR|NOT|IN|IS)'": r"write `\1` in lower case",
    r"expected token .*, got '(.*)'": r"`\1` is out of place (is a quote missing? A space in a column's name is _)",
    r"Encountered unknown tag '(\w+)'": r"the tag `\1` is unknown, or out of place",
    r"unexpected (?:char )?'(.+?)'": r"`\1` is out of place",
}


class TemplateMistake(ValueError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line} of the template: {cause}")
        self.line, self.cause = line, cause


def check_names(tree: nodes.Template, sandbox: Sandbox) -> None:
    """Jinja itself finds an unknown filter inside an `if` only when a row gets there."""
    known = {
        "filter": [name for name in sandbox.filters if name.isidentifier()],
        "test": list(sandbox.tests),
        "function": [*METHODS],
    }

    def check(kind: str, name: str, line: int) -> None:
        if name not in known[kind]:
            hint = suggestion(name, known[kind]) or suggestion(name, known["filter"]).replace("`", "`| ", 1)
            raise TemplateMistake(line, f"there is no {kind} `{name}`.{hint}")

    for node in tree.find_all((nodes.Filter, nodes.Test, nodes.Call)):
        match node:
            case nodes.Filter(name=name, args=args):
                check("filter", name, node.lineno)
                if name in _NAMING and args[_NAMING[name] :] and isinstance(named := args[_NAMING[name]], nodes.Const):
                    check("filter" if name == "map" else "test", str(named.value), node.lineno)
            case nodes.Test(name=name):
                check("test", name, node.lineno)
            case nodes.Call(node=nodes.Getattr(attr=name)):
                check("function", name, node.lineno)
            case nodes.Call(node=nodes.Name(name=name)) if name != "range":
                hint = suggestion(name, known["filter"]).replace("`", "`| ", 1)
                raise TemplateMistake(node.lineno, f"there is no function `{name}`.{hint}")
            case nodes.Call(node=function) if not isinstance(function, nodes.Name):
                raise TemplateMistake(node.lineno, "what stands before ( is no function")


def explain_syntax(error: TemplateSyntaxError, source: str) -> TemplateMistake:
    """Jinja gives the line where it gave up, which for something left open can be far below."""
    message = error.message or ""
    if (tag := _UNCLOSED_TAG.search(source)) and (line := _line_at(source, tag.start())) <= error.lineno:
        opening = tag[0][:2]
        return TemplateMistake(line, f"a {opening} is never closed with {'}}' if opening == '{{' else '%}'}")
    if message.startswith("Unexpected end of template"):
        blocks: list[re.Match[str]] = []
        for block in _BLOCK_TAG.finditer(source):
            blocks[len(blocks) - bool(block[1]) :] = [] if block[1] else [block]
        if blocks:
            name = blocks[-1][2]
            return TemplateMistake(_line_at(source, blocks[-1].start()), f"this `{name}` has no {{% end{name} %}}")
    found = (match.expand(words) for jargon, words in _PLAIN_WORDS.items() if (match := re.search(jargon, message)))
    return TemplateMistake(error.lineno, next(found, message))


def _line_at(source: str, position: int) -> int:
    return source.count("\n", 0, position) + 1
