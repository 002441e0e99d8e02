"""A recipe as a YAML file. Only the syntax is YAML's: values are typed as in JSON, and nothing is ever constructed."""

import io
import re
from dataclasses import dataclass, field, replace
from importlib.resources import files
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from typing_extensions import TypedDict

from promptmill.core.outcomes import RequestError
from promptmill.core.validation import printable
from promptmill.files.records import InputError, Reading
from promptmill.files.text import text_lines
from promptmill.pipeline.slips import Slip, Trial, repair, slip_behind
from promptmill.pipeline.templates.mistakes import TemplateMistake
from promptmill.pipeline.templates.template import Template

MAX_RECIPE_BYTES = 2**20
MAX_VALUES = 100_000  # with every alias written out
MAX_DEPTH = 50

_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,18})")
_FRACTION = re.compile(r"-?((0|[1-9][0-9]*)?\.[0-9]+([eE][-+]?[0-9]{1,2})?|[0-9][eE][-+]?[0-9]{1,2})")
_STEP = r"recipe\.steps\[\d+\]\."
_ALWAYS_TEXT = re.compile(
    rf"(recipe\.defaults|{_STEP}\w+)\.(labels|choices|stop|must_match|must_not_match|regex|when)(\[\d+\])?"
    rf"|{_STEP}(keep|set\..*)|recipe\.input\.sheet|recipe\.output\.columns(\[\d+\])?"
)
_SAMPLED_VALUE = re.compile(rf"{_STEP}sample\.columns\..*(?<!\.weights)\[\d+\]")
_PATTERN = re.compile(r".*\.(must_match|must_not_match|regex)(\[\d+\])?")
_TEMPLATE = re.compile(rf".*\.(prompt|system|context|user|assistant|content)|{_STEP}set\..*")
_CUT_BY_COMMENT = re.compile(r" #(\S|.*\{\{)")
_CLOSERS = ("]", "}", '"', "'")
_LINE_BREAK = re.compile("\r\n|[\n\r\x85\u2028\u2029]")  # as the parser counts lines
_TEMPLATE_LINE = re.compile(r"line \d+ of the template: ")
_OF_LAYOUT = re.compile(
    "Unknown field|is required|must be an? (object|array|string)|has both|has one of|is empty|give either"
)
_WITH_SCHEMAS = ("generate", "reduce", "converse")


@dataclass
class Document:
    name: str | None  # None if it did not come from a file
    data: Any = None
    lines: dict[str, int] = field(default_factory=dict)  # by the `param` of an error
    text: str = ""
    blocks: dict[str, tuple[int, str]] = field(default_factory=dict)  # texts of several lines: the first, and as typed
    folder: Path = Path()  # from which the files that it names are found

    def override(self, path: list[str], value: Any) -> None:
        """Where the file has no mapping to put it in, that fault is left for the checks to name."""
        owner = self.data
        for name in path[:-1]:
            if isinstance(owner, dict):
                owner[name] = owner.get(name) or {}
                owner = owner[name]
        if isinstance(owner, dict):
            owner[path[-1]] = value
            self.lines[".".join(["recipe", *path])] = 0

    def explain(self, error: RequestError) -> str:
        """The message with its place in the file."""
        if self.name is None:
            return error.message
        param = error.param or "recipe"
        path = f"{param}.regex" if "`regex` is not" in error.message else param
        while path not in self.lines and (shorter := re.sub(r"\[\d+\]$|\.[^.]*$(?<!\d\])", "", path)) != path:
            path = shorter
        line, message = self.lines.get(path, 1), error.message
        if line and (slip := self._slip_in_layout(line, error)):
            return printable(f"{self.name}, line {slip.line}: {slip.cause}.")
        if line and path in self.blocks:
            line, message = _within_block(*self.blocks[path], message) or (line, message)
        place = f"{self.name}, line {line}" if line else f"{self.name}, as overridden"
        inside = param.removeprefix("recipe").removeprefix(".") or "recipe"
        if step := re.match(r"steps\[(\d+)\](?:\.(\w+))?\.?(.*)", inside):
            place += f", step {int(step[1]) + 1}" + (
                f" ({step[2]})" if (step[2] and error.code != "unknown_parameter") or step[3] else ""
            )
            inside = step[3] or step[2] or "step"
        return printable(f"{place}: {message.replace(f'`{param}`', f'`{inside}`')}")

    def _slip_in_layout(self, line: int, error: RequestError) -> Slip | None:
        """A wrong indent or a missing dash often leaves good YAML, which is a bad recipe."""
        if not _OF_LAYOUT.search(error.message) or not (trial := _try_out(self.text)) or not trial.faults:
            return None
        # Any name would do under `set`, so moving a misspelt one there mends nothing.
        is_misspelt = "Did you mean" in error.message
        return repair(_LINE_BREAK.split(self.text), line, lambda text: _try_out(text, is_misspelt), max_faults=0)


class ReadyRecipe(TypedDict):
    name: str
    description: str
    text: str


def ready_recipes() -> list[ReadyRecipe]:
    paths = (files(__package__) / "ready").iterdir()
    texts = sorted((path.name.removesuffix(".yaml"), path.read_text("utf-8")) for path in paths)
    return [
        {"name": name, "description": text.splitlines()[0].removeprefix("# "), "text": text} for name, text in texts
    ]


def read_recipe(path: Path) -> Document:
    """Raises InputError, with the place. A step's `schema` may name a file, relative to this one."""
    return replace(_with_schemas(_read(path), path.parent), folder=path.parent)


def recipe_from_text(text: str, name: str) -> Document:
    """Like `read_recipe`, for a stranger's text, which can name no file."""
    return _with_schemas(_parse(text, name), None)


def recipe_text(recipe: dict[str, Any]) -> str:
    """Reading it gives the same recipe."""
    return yaml.dump(recipe, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = "|" if "\n" in data else None if _plain(data, "") == data and not data.endswith(_CLOSERS) else "'"
        return self.represent_scalar("tag:yaml.org,2002:str", data, style=style)

    def represent_float(self, data: float) -> yaml.ScalarNode:
        """YAML 1.1 would write 1e-07 as 1.0e-07, which among sampled values is text."""
        return super().represent_float(data) if "." in repr(data) else super().represent_str(repr(data))


_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_representer(float, _Dumper.represent_float)


def _with_schemas(document: Document, folder: Path | None) -> Document:
    steps = document.data.get("steps") if isinstance(document.data, dict) else None
    for index, step in enumerate(steps if isinstance(steps, list) else ()):
        kind, body = next(iter(step.items()), ("", None)) if isinstance(step, dict) else ("", None)
        if kind in _WITH_SCHEMAS and isinstance(body, dict) and isinstance(name := body.get("schema"), str):
            try:
                if "{" in name:
                    body["schema"] = _parse(name, "schema").data
                elif folder is None:
                    raise InputError("write the schema here, since a service reads no file of yours.")
                else:
                    body["schema"] = _read(folder / name).data
            except InputError as error:
                fault = RequestError(str(error), param=f"recipe.steps[{index}].{kind}.schema")
                raise InputError(document.explain(fault)) from None
    return document


def _read(path: Path) -> Document:
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_RECIPE_BYTES + 1)
        if len(content) > MAX_RECIPE_BYTES:
            raise InputError(f"it is larger than the limit of {MAX_RECIPE_BYTES >> 20} MiB")
        text = "".join(text_lines(io.BytesIO(content), Reading()))
    except (OSError, ValueError, InputError) as error:
        raise InputError(printable(f"Cannot read {path}: {getattr(error, 'strerror', error)}.")) from None
    return _parse(text, str(path))


def _parse(text: str, name: str) -> Document:
    if text.lstrip().startswith("{"):  # JSON, which may be indented with tabs where YAML may not
        text = re.sub(r"(?m)^\t+", " ", text)
    try:
        composer = _Composer(text)
        return _converted(composer, Document(name, text=text))
    except _Refusal as refusal:
        slip = refusal.slip
        if refusal.may_be_layout:
            slip = repair(_LINE_BREAK.split(text), slip.line, _try_out, max_faults=0) or slip
    except yaml.MarkedYAMLError as error:
        slip = slip_behind(_LINE_BREAK.split(text), error, composer.left_open, _try_out)
    except yaml.reader.ReaderError as error:
        slip = Slip(text.count("\n", 0, error.position) + 1, f"YAML does not allow U+{error.character:04X}")
    raise InputError(printable(f"{name}, line {slip.line}: {slip.cause}."))


def _converted(composer: "_Composer", document: Document) -> Document:
    root = composer.get_single_node()
    document.data = {} if root is None else _Converter(document).value(root, "recipe", 0)
    return document


def _try_out(text: str, without_own_names: bool = False) -> Trial | None:
    """None if it does not parse. `without_own_names`: a field whose name the user chooses does not count as one."""
    from promptmill.pipeline.spec import Recipe

    try:
        document = _converted(_Composer(text), Document(None, text=text))
        Recipe.model_validate(document.data)
        faults = 0
    except (yaml.YAMLError, _Refusal):
        return None
    except ValidationError as error:
        faults = sum("schema" not in fault["loc"] for fault in error.errors())  # a schema's file has not been read
    except RequestError:
        faults = 1
    paths = (path for path in document.lines if not (without_own_names and re.search(r"\.(set|columns)\.", path)))
    return Trial(faults, {document.lines[path] for path in paths})


def _within_block(first_line: int, typed: str, message: str) -> tuple[int, str] | None:
    """The line of the file, which a template cannot count once YAML has folded its lines."""
    if _TEMPLATE_LINE.search(message):
        try:
            Template(typed)
        except ValueError as error:
            if isinstance(error, TemplateMistake):
                return first_line + error.line - 1, _TEMPLATE_LINE.sub("in the template, ", message)
    for named in re.findall("`([^`]+)`", message):
        word = rf"(?<!\w){re.escape(named)}(?!\w)"
        if found := re.search(rf"\{{[{{%][^{{}}]*?{word}", typed) or re.search(word, typed):
            return first_line + typed.count("\n", 0, found.end()), message
    return None


class _Refusal(Exception):
    """Of what is good YAML."""

    def __init__(self, mark: Any, cause: str, may_be_layout: bool = False) -> None:
        self.slip, self.may_be_layout = Slip(mark.line + 1, cause), may_be_layout


class _Composer(yaml.BaseLoader):
    """Refuses deep nesting while it scans, which would otherwise take quadratic time."""

    _bracket: Any = None  # the outermost one that is open
    _overrun_bracket: Any = None
    _overrun_quote: Any = None

    @property
    def left_open(self) -> Any:
        """The quote or bracket that has run on to a line which is not indented under its field."""
        return self._overrun_quote or self._overrun_bracket

    def fetch_more_tokens(self) -> None:
        if self.flow_level + len(self.indents) > MAX_DEPTH:
            raise _Refusal(self.get_mark(), f"it is nested more than {MAX_DEPTH} levels deep")
        self.scan_to_next_token()
        if not self.flow_level:
            self._bracket, self._overrun_bracket = self.get_mark(), None
        self._watch_bracket()
        super().fetch_more_tokens()

    def scan_plain_spaces(self, indent: int, start_mark: Any) -> Any:
        spaces = super().scan_plain_spaces(indent, start_mark)
        self._watch_bracket()
        return spaces

    def scan_flow_scalar_spaces(self, double: bool, start_mark: Any) -> Any:
        try:
            return super().scan_flow_scalar_spaces(double, start_mark)
        finally:
            if (self.line > start_mark.line and self.column <= max(self.indent, 0)) or self.peek() == "\0":
                self._overrun_quote = self._overrun_quote or start_mark

    def scan_flow_scalar(self, style: Any) -> Any:
        earlier, token = self._overrun_quote, super().scan_flow_scalar(style)
        if self.peek() in "\r\n":  # it was closed on purpose
            self._overrun_quote = earlier
        return token

    def _watch_bracket(self) -> None:
        if self.flow_level and (self.column <= self.indent or self.peek() == "\0"):
            self._overrun_bracket = self._bracket


class _Converter:
    def __init__(self, document: Document) -> None:
        self._lines, self._blocks, self._text = document.lines, document.blocks, document.text
        self._values, self._chars = count(1), 0

    def value(self, node: yaml.Node, path: str, depth: int) -> Any:
        self._lines.setdefault(path, node.start_mark.line + 1)
        self._chars += len(path) + (len(node.value) if isinstance(node, yaml.ScalarNode) else 0)
        if next(self._values) > MAX_VALUES or self._chars > 16 * MAX_RECIPE_BYTES or depth > MAX_DEPTH:
            limits = f"{MAX_VALUES:,} values, {16 * MAX_RECIPE_BYTES >> 20} MiB or {MAX_DEPTH} levels"
            raise _Refusal(node.start_mark, f"with its aliases written out, it has more than {limits}")
        if node.tag.rpartition(":")[2] not in ("str", "seq", "map"):
            raise _Refusal(node.start_mark, f"tags such as {node.tag} are not allowed; text with a ! goes in quotes")
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, f"{path}[{index}]", depth + 1) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path, depth + 1)
        assert isinstance(node, yaml.ScalarNode)
        self._check_text(node, path)
        if node.end_mark.line > node.start_mark.line:
            self._blocks[path] = (node.start_mark.line + 1, self._text[node.start_mark.index : node.end_mark.index])
        return node.value if node.style else _plain(node.value, path)

    def _check_text(self, node: yaml.ScalarNode, path: str) -> None:
        """Where YAML would silently read something other than what was typed."""
        if not node.style and _CUT_BY_COMMENT.match(self._text, node.end_mark.index) and _TEMPLATE.fullmatch(path):
            raise _Refusal(node.end_mark, "a # after a space begins a comment; a text that has one goes in quotes")
        if not node.style and node.value.endswith(_CLOSERS) and (opening := _lost_opening(node.value, path)):
            raise _Refusal(node.start_mark, f"a {opening} is missing at the start, or else the text goes in quotes")
        if "\b" in node.value and _PATTERN.fullmatch(path):
            raise _Refusal(node.start_mark, "in double quotes \\b is a backspace; a pattern goes in single quotes")

    def _mapping(self, node: yaml.MappingNode, path: str, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, item in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _Refusal(key.start_mark, 'a template that begins with {{ goes in quotes, as in "{{ text }}"')
            if key.value == "<<" and not key.style:
                for other in item.value if isinstance(item, yaml.SequenceNode) else [item]:
                    if not isinstance(other, yaml.MappingNode):
                        raise _Refusal(key.start_mark, "<< takes a mapping, such as *name for an earlier &name")
                    merged = self.value(other, path, depth) | merged
            elif key.value in own:
                raise _Refusal(key.start_mark, f"`{key.value}` is given twice", may_be_layout=True)
            else:
                self._lines[f"{path}.{key.value}"] = key.start_mark.line + 1
                own[key.value] = self.value(item, f"{path}.{key.value}", depth)
        return merged | own


def _lost_opening(text: str, path: str) -> str | None:
    last = text[-1]
    if last in "]}":
        opening, is_prose = "[" if last == "]" else "{", _TEMPLATE.fullmatch(path) or _PATTERN.fullmatch(path)
        return opening if opening not in text and ", " in text and not is_prose else None
    is_lone = text.count(last) == 1 and not re.search(r"[\s\d].$", text[-2:])  # 5" is a length
    return "quote" if is_lone and (last == '"' or _PATTERN.fullmatch(path)) else None


def _plain(text: str, path: str) -> Any:
    """To YAML 1.1, `no` is false and `007` is 7."""
    if text and _ALWAYS_TEXT.fullmatch(path) and (text != "null" or path.endswith("]")):
        return text
    value = int(text) if _INTEGER.fullmatch(text) else float(text) if _FRACTION.fullmatch(text) else text
    if _SAMPLED_VALUE.fullmatch(path) and text not in _WORDS:
        return value if str(value) == text else text  # version 3.10 is not 3.1
    return _WORDS.get(text.lower(), value)
