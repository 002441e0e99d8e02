"""Prompt templates. A cell is only ever a value in one, never template code."""

from typing import Any

from jinja2 import TemplateSyntaxError, UndefinedError, meta, nodes
from jinja2.visitor import NodeTransformer

from promptmill.files.records import InputError, OverLimit
from promptmill.pipeline.templates.columns import Columns, RowError, is_blank, no_such_column
from promptmill.pipeline.templates.sandbox import Sandbox

MAX_TEMPLATE_CHARS = 100_000
_MAX_NODES = 5_000
_WHOLE_ROW = "row"  # as in row["Price (USD)"], for names that are no identifiers


class Template:
    def __init__(self, source: str) -> None:
        """Raises ValueError with the cause."""
        sandbox = Sandbox()
        try:
            tree = sandbox.parse(source)
            if sum(1 for _ in tree.find_all(nodes.Node)) > _MAX_NODES:
                raise ValueError(f"has more than the limit of {_MAX_NODES:,} expressions")
            tree = _CellsFirst(tree).visit(tree)
            self.optional = _names_with_fallback(tree)
            looked_up = _names_looked_up_in_row(tree)
            self.reads_whole_row = _reads_whole_row(tree)
            self._render = sandbox.prepare(tree)
            # Only now: this compiles the tree, which would compute its constants if they were not yet metered.
            self._variables = sorted(meta.find_undeclared_variables(tree))
        except TemplateSyntaxError as error:
            hint = " (a space in a column's name is written as _)" if "expected token" in str(error) else ""
            raise ValueError(f"line {error.lineno} of the template: {error.message}{hint}") from None
        except (RecursionError, SyntaxError, MemoryError):
            raise ValueError("is nested too deeply") from None
        self.columns = sorted({*self._variables, *looked_up} - {_WHOLE_ROW})
        self.reads_row = bool(self._variables)

    def render_alone(self, row: Columns) -> str:
        """For rows that come in any order. Each has a budget by its own size, so none can fail because of another."""
        cells = row.values() if self.reads_whole_row else map(row.get, self.columns)
        try:
            return self.render(row, sum(len(str(cell)) for cell in cells))
        except OverLimit:
            raise RowError("the template takes too many operations on this row", code="template_failed") from None

    def render(self, row: Columns, cell_chars: int | None = None) -> str:
        variables = {_WHOLE_ROW: row} | {name: row[name] for name in self._variables if name in row}
        try:
            return self._render(variables, cell_chars)
        except (InputError, RowError):
            raise
        except Exception as error:  # a template can make any filter or operator fail in any way
            missing = [name for name in self.columns if name not in row and name not in self.optional]
            if isinstance(error, UndefinedError) and missing:
                raise no_such_column(missing[0], row, "dataset.template") from None
            raise RowError(f"the template failed: {str(error)[:200]}", code="template_failed") from None

    def blank_columns(self, row: Columns) -> list[str]:
        """Those without a fallback."""
        return [name for name in self.columns if name not in self.optional and is_blank(row.get(name))]


class _CellsFirst(NodeTransformer):
    """To Jinja, `range` and `order.items` are functions. Unless they are called, the user means a cell."""

    def __init__(self, tree: nodes.Template) -> None:
        self._called = {id(call.node) for call in tree.find_all(nodes.Call)}
        self._shadowed = {"range", "self"} - {name.name for name in tree.find_all(nodes.Name) if name.ctx != "load"}

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        match node := super().generic_visit(node):
            case nodes.Name(name=name) if name in self._shadowed and id(node) not in self._called:
                owner: nodes.Node = nodes.Name(_WHOLE_ROW, "load")
            case nodes.Getattr(node=owner, attr=name) if name in vars(dict) and id(node) not in self._called:
                pass
            case _:
                return node
        return nodes.Getitem(owner, nodes.Const(name), "load").set_lineno(node.lineno)


def _names_with_fallback(tree: nodes.Template) -> set[str]:
    guards = [node.node for node in tree.find_all(nodes.Filter) if node.name in ("default", "d")]
    guards += [node.node for node in tree.find_all(nodes.Test) if node.name in ("defined", "undefined")]
    return {name for node in guards if (name := node.name if isinstance(node, nodes.Name) else _looked_up(node))}


def _names_looked_up_in_row(tree: nodes.Template) -> set[str]:
    return {name for node in tree.find_all((nodes.Getitem, nodes.Getattr)) if (name := _looked_up(node))}


def _reads_whole_row(tree: nodes.Template) -> bool:
    uses = sum(name.name == _WHOLE_ROW for name in tree.find_all(nodes.Name))
    return uses > sum(bool(_looked_up(node)) for node in tree.find_all((nodes.Getitem, nodes.Getattr)))


def _looked_up(node: nodes.Node | None) -> str | None:
    match node:
        case nodes.Getitem(node=nodes.Name(name=owner), arg=nodes.Const(value=str(name))) if owner == _WHOLE_ROW:
            return name
        case nodes.Getattr(node=nodes.Name(name=owner), attr=name) if owner == _WHOLE_ROW and name not in vars(dict):
            return name
    return None
