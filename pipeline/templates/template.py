"""Prompt templates. A cell is only ever a value in one, never template code."""

from collections.abc import Iterable, Mapping
from typing import Any

from jinja2 import TemplateError, TemplateSyntaxError, UndefinedError, meta, nodes
from jinja2.visitor import NodeTransformer

from promptmill.core.validation import printable
from promptmill.files.records import InputError, OverLimit
from promptmill.files.values import JSON_TYPES
from promptmill.pipeline.templates.columns import ABSENT, Columns, RowError, find_cell, is_blank, no_such_column
from promptmill.pipeline.templates.mistakes import check_names, explain_syntax
from promptmill.pipeline.templates.rules import WHOLE_ROW, Rules, looked_up
from promptmill.pipeline.templates.sandbox import Sandbox

MAX_TEMPLATE_CHARS = 100_000
# A context for validation. What is stored must stay readable, even if its templates would be refused today.
ACCEPTED_EARLIER = {"compiles_templates": False}
_MAX_NODES = 5_000


class TooMuchWork(RowError):
    pass


class Template:
    def __init__(self, source: str, *, decimal_comma: bool = False) -> None:
        """Raises ValueError with the cause."""
        sandbox = self._sandbox = Sandbox()
        try:
            tree = sandbox.parse(source)
            if sum(1 for _ in tree.find_all(nodes.Node)) > _MAX_NODES:
                raise ValueError(f"has more than the limit of {_MAX_NODES:,} expressions")
            check_names(tree, sandbox)
            tree = _CellsFirst(tree).visit(tree)
            self.optional = _names_with_fallback(tree)
            in_row = _names_looked_up_in_row(tree)
            self.reads_whole_row = _reads_whole_row(tree)
            self._constants = sandbox.globals if any(name.name == "range" for name in tree.find_all(nodes.Name)) else {}
            tree = self._with_rules(tree, decimal_comma)
            self._render = sandbox.prepare(tree)
            # Only now: this compiles the tree, which would compute its constants if they were not yet metered.
            variables = meta.find_undeclared_variables(tree)
        except TemplateSyntaxError as error:
            raise explain_syntax(error, source) from None
        except (RecursionError, SyntaxError, MemoryError):
            raise ValueError("is nested too deeply") from None
        self._variables, self._names_row = sorted(variables - {WHOLE_ROW}), WHOLE_ROW in variables
        self.columns = sorted({*variables, *in_row} - {WHOLE_ROW})
        self.reads_row = bool(variables)

    def _with_rules(self, tree: nodes.Template, decimal_comma: bool) -> nodes.Template:
        Rules(self._sandbox, decimal_comma).visit(tree)
        return tree

    def render(self, row: Mapping[str, Any]) -> str:
        """Each row has a budget by its own size, so none can fail because of another. Raises RowError."""
        text: str = self.evaluate(row)
        return text

    def blank_columns(self, row: Mapping[str, Any]) -> list[str]:
        """Those without a fallback."""
        needed = (name for name in self.columns if name not in self.optional)
        return [name for name in needed if (cell := find_cell(row, name)) is ABSENT or is_blank(cell)]

    def evaluate(self, row: Mapping[str, Any]) -> Any:
        """The text, or the value of a formula."""
        variables = self._constants.copy()
        for name in self._variables:
            if type(cell := row.get(name, ABSENT)) in JSON_TYPES or (cell := find_cell(row, name)) is not ABSENT:
                variables[name] = cell
        cells: Iterable[Any] = variables.values()
        if self._names_row:
            columns = variables[WHOLE_ROW] = Columns(row)
            cells = columns.values() if self.reads_whole_row else map(columns.get, self.columns)
        try:
            return self._render(variables, cells)
        except OverLimit:
            raise TooMuchWork("the template takes too many operations on this row", code="template_failed") from None
        except InputError:
            raise
        except Exception as error:  # a template can make any filter or operator fail in any way
            missing = [name for name in self.columns if name not in self.optional and find_cell(row, name) is ABSENT]
            if isinstance(error, UndefinedError) and missing:
                raise no_such_column(missing[0], row, "dataset.template") from None
            if isinstance(error, RowError):
                raise
            cause = str(error)[:200] if isinstance(error, TemplateError) else "a value is not of the kind that it needs"
            read = f" (it reads {', '.join(self.columns)})" if self.columns else ""
            raise RowError(printable(f"the template failed: {cause}{read}"), code="template_failed") from None


class _CellsFirst(NodeTransformer):
    """To Jinja, `range` and `order.items` are functions. Unless they are called, the user means a cell."""

    def __init__(self, tree: nodes.Template) -> None:
        self._called = {id(call.node) for call in tree.find_all(nodes.Call)}
        self._shadowed = {"range", "self"} - {name.name for name in tree.find_all(nodes.Name) if name.ctx != "load"}

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        match node := super().generic_visit(node):
            case nodes.Name(name=name) if name in self._shadowed and id(node) not in self._called:
                owner: nodes.Node = nodes.Name(WHOLE_ROW, "load")
            case nodes.Getattr(node=owner, attr=name) if name in vars(dict) and id(node) not in self._called:
                pass
            case _:
                return node
        return nodes.Getitem(owner, nodes.Const(name), "load").set_lineno(node.lineno)


def _names_with_fallback(tree: nodes.Template) -> set[str]:
    guards = [node.node for node in tree.find_all(nodes.Filter) if node.name in ("default", "d")]
    guards += [node.node for node in tree.find_all(nodes.Test) if node.name in ("defined", "undefined")]
    return {name for node in guards if (name := node.name if isinstance(node, nodes.Name) else looked_up(node))}


def _names_looked_up_in_row(tree: nodes.Template) -> set[str]:
    return {name for node in tree.find_all((nodes.Getitem, nodes.Getattr)) if (name := looked_up(node))}


def _reads_whole_row(tree: nodes.Template) -> bool:
    uses = sum(name.name == WHOLE_ROW for name in tree.find_all(nodes.Name))
    return uses > sum(bool(looked_up(node)) for node in tree.find_all((nodes.Getitem, nodes.Getattr)))
