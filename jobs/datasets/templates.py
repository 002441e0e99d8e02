"""Prompt templates. A cell is only ever a value in one, never template code."""

from jinja2 import TemplateSyntaxError, UndefinedError, meta, nodes

from promptmill.jobs.datasets.columns import Columns, RowError, is_blank, no_such_column
from promptmill.jobs.datasets.sandbox import Sandbox, TooSlowError
from promptmill.jobs.formats.records import InputError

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
            self.optional = _names_with_fallback(tree)
            looked_up = _names_looked_up_in_row(tree)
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

    def render(self, row: Columns) -> str:
        variables = {_WHOLE_ROW: row} | {name: row[name] for name in self._variables if name in row}
        try:
            return self._render(variables)
        except TooSlowError as error:
            raise InputError(str(error)) from None
        except RowError:
            raise
        except Exception as error:  # a template can make any filter or operator fail in any way
            missing = [name for name in self.columns if name not in row and name not in self.optional]
            if isinstance(error, UndefinedError) and missing:
                raise RowError(no_such_column(missing[0], row)) from None
            raise RowError(f"the template failed: {str(error)[:200]}") from None

    def has_only_blanks(self, row: Columns) -> bool:
        return bool(self.columns) and not self.optional and all(is_blank(row.get(name)) for name in self.columns)


def _names_with_fallback(tree: nodes.Template) -> set[str]:
    guards = [node.node for node in tree.find_all(nodes.Filter) if node.name in ("default", "d")]
    guards += [node.node for node in tree.find_all(nodes.Test) if node.name in ("defined", "undefined")]
    return {name for node in guards if (name := node.name if isinstance(node, nodes.Name) else _looked_up(node))}


def _names_looked_up_in_row(tree: nodes.Template) -> set[str]:
    names = {_looked_up(node) for node in tree.find_all((nodes.Getitem, nodes.Getattr))}
    return {name for name in names if name} - {"get", "items", "keys", "values"}


def _looked_up(node: nodes.Node | None) -> str | None:
    match node:
        case nodes.Getitem(node=nodes.Name(name=owner), arg=nodes.Const(value=str(name))) if owner == _WHOLE_ROW:
            return name
        case nodes.Getattr(node=nodes.Name(name=owner), attr=name) if owner == _WHOLE_ROW:
            return name
    return None
