"""A program written against a release keeps working."""

import json

import pytest

from tests.release.surface import FOLDER, surface


def losses(released, current, path=()):
    """A later release may add anything. None stands for what a release did not offer."""
    if not isinstance(released, dict):
        return [] if released in (None, current) else [f"{' > '.join(path)} was {released!r}, and is {current!r}"]
    if not isinstance(current, dict):
        return [f"{' > '.join(path)} is gone"]
    return [loss for name, inner in released.items() for loss in losses(inner, current.get(name), (*path, name))]


@pytest.mark.parametrize("release", sorted(FOLDER.glob("*.jsonl")), ids=lambda path: path.stem)
def test_every_command_flag_variable_route_and_python_name_is_still_there(service, release):
    released = {}
    for part, name, facts in map(json.loads, release.read_text().splitlines()):
        released.setdefault(part, {})[name] = facts
    assert released.keys() == {"commands", "variables", "routes", "python"}
    assert losses(released, surface(service)) == []


def test_a_loss_is_found_and_an_addition_is_none():
    released = {"run": {"--raw": {"takes_value": False}, "--seed": {"takes_value": True}}}
    assert losses(released, {"run": {**released["run"], "--new": {}}}) == []
    assert losses(released, {"run": {"--raw": {"takes_value": True}}}) == [
        "run > --raw > takes_value was False, and is True",
        "run > --seed is gone",
    ]
