"""Holds today's replies against those that a release gave."""

import json

import yaml


def known_part(now, then):
    """`now` without the fields that later versions have added, to compare with `then`."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {name: known_part(now[name], value) for name, value in then.items() if name in now}
    if isinstance(then, list) and isinstance(now, list) and len(now) == len(then):
        return list(map(known_part, now, then))
    return now


def lines_of(text):
    return [json.loads(line) for line in text.split("\n") if line]


def reply_to(route, stored):
    """What the release answered, or None if it did not."""
    return stored["replies"].get(f"/v1/batches/{stored['batch']['id']}/{route}")


def check_rows_are_kept(before, after):
    """Each of the rows is still there, as often as it was."""
    left = list(after)
    for row in before:
        kept = next((other for other in left if known_part(other, row) == row), None)
        assert kept is not None, row
        left.remove(kept)


def check_card(now, then):
    """It may have gained lines, and may quote its recipe in another way."""
    (text, recipe), (old_text, old_recipe) = (card.removesuffix("```\n").split("```yaml") for card in (now, then))
    assert set(old_text.splitlines()) <= set(text.splitlines())
    assert yaml.safe_load(recipe) == yaml.safe_load(old_recipe)
