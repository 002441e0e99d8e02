"""Code below cli/ also speaks to HTTP, console and Python users, who have no flags."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FOLDERS = {link.name for link in (ROOT / "src/promptmill").iterdir() if link.is_symlink()}
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
OTHER_PROGRAMS = re.compile("`createdb |hf download ")  # a message may spell out their commands, flags and all


def flags_in_messages(source):
    """A string that is nothing but a flag is an argument for a child process."""
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    arguments = {item for node in nodes if isinstance(node, ast.List | ast.Tuple) for item in node.elts}
    strings = [node for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    messages = [n for n in strings if n not in docstrings and not (n in arguments and FLAG.fullmatch(n.value))]
    quoting = [node for node in nodes if isinstance(node, ast.JoinedStr) and OTHER_PROGRAMS.search(ast.unparse(node))]
    theirs = {part for node in quoting for part in node.values}
    return [flag for node in messages if node not in theirs for flag in FLAG.findall(node.value)]


def test_a_flag_is_found_in_a_message_but_not_in_a_command():
    assert flags_in_messages('run(["--cpus", n]); raise Error(f"{n} is too many; see --threads.")') == ["--threads"]


@pytest.mark.parametrize("folder", sorted(FOLDERS - {"cli"}))
def test_no_message_names_a_flag(folder):
    found = {path.name: flags_in_messages(path.read_text()) for path in (ROOT / folder).rglob("*.py")}
    assert {name: flags for name, flags in found.items() if flags} == {}


def test_the_console_names_no_flag():
    scripts = [path for path in (ROOT / "api/console").rglob("*.js") if path.name != "curl.js"]
    assert scripts
    assert [path.name for path in scripts if re.search(r"""["'`\s]--[a-z]""", path.read_text())] == []
