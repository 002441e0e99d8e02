"""Each small parser of the project's own reads back what was written, and refuses anything else with a message."""

import json
import re
from contextlib import suppress
from io import BytesIO
from types import SimpleNamespace

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from promptmill.batches.request import deadline
from promptmill.cli.flags.dataset import spec_from_flags
from promptmill.client.connection import _parse_events
from promptmill.client.errors import BadInput
from promptmill.core.decisions import scale_labels
from promptmill.core.errors import SetupError
from promptmill.core.schemas import faults, patterns
from promptmill.files import json_array
from promptmill.files.records import InputError, Reading, Record
from promptmill.pipeline.conversations import as_messages
from promptmill.pipeline.templates.columns import Columns, RowError
from promptmill.pipeline.templates.template import Template
from promptmill.queueing.broker import _kombu_url
from promptmill.worker.cpus import format_cpus, parse_cpus
from promptmill.worker.engine.answers.structured.json_text import is_in_string, open_brackets
from promptmill.worker.stages.address import Address, parse_address
from promptmill.worker.stages.layers import choose_layers

seeded = settings(derandomize=True, deadline=None, max_examples=60)
texts = st.text('ab "\\[]{},:\né\u2028', max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)


def spelled_from(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=8).map("".join)


def model_of(layers):
    return SimpleNamespace(layer_count=layers, source=SimpleNamespace(name="it"), vocab_size=5000, width=64)


@seeded
@given(st.lists(st.dictionaries(texts, values, max_size=3), max_size=4), st.sampled_from([None, 1]), st.integers(1, 9))
def test_an_arrays_items_and_lines_do_not_depend_on_where_it_is_cut(rows, indent, piece_chars):
    items = [json.dumps(row, indent=indent, ensure_ascii=False) for row in rows]
    lines = [2 + sum(item.count("\n") + 1 for item in items[:index]) for index in range(len(rows))]
    stream = BytesIO(("[\n" + ",\n".join(items) + "]").encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_array, "_PIECE_CHARS", piece_chars)
        assert list(json_array.json_array_records(stream, Reading())) == list(map(Record, lines, rows))


@seeded
@given(st.lists(texts, max_size=4), st.sampled_from(["\n", "\r\n"]), st.integers(1, 7))
def test_events_do_not_depend_on_where_the_stream_is_cut(contents, end, size):
    events = [{"id": str(index), "data": json.dumps(text, ensure_ascii=False)} for index, text in enumerate(contents)]
    wire = "".join(f": ping{end}{end}id: {e['id']}{end}data: {e['data']}{end}{end}" for e in events).encode()
    chunks = (wire[start : start + size] for start in range(0, len(wire), size))
    response = httpx.Response(200, content=chunks, headers={"Content-Type": "text/event-stream"})
    assert [{"id": event.id, "data": event.data} for event in _parse_events(response)] == events


@seeded
@given(values, texts, st.integers(1, 5))
def test_an_unfinished_json_text_knows_what_is_open(value, text, depth):
    begun = ("[" * depth + json.dumps(value) + "," + json.dumps(text)).encode()
    assert (is_in_string(begun), is_in_string(begun[:-1])) == (False, True)
    assert open_brackets(begun) == open_brackets(begun[:-1]) == list(range(depth))


@seeded
@given(st.lists(values, min_size=1, max_size=3))
def test_the_place_of_each_item_holds_that_item(items):
    text = json.dumps(items, indent=1, ensure_ascii=False).encode()
    places = faults._places(text)[0]
    assert [json.loads(text[slice(*places[str(index),])]) for index in range(len(items))] == items


@seeded
@given(
    spelled_from("a", "b{,2}", r"[\w-]", "[^a]", r"\-", r"\_", "(?:a|b)+", r"\A", r"\Z", "-?"),
    st.text("ab-_", max_size=5),
)
def test_a_respelt_pattern_matches_what_python_matches(pattern, text):
    assert patterns.occurs(patterns.portable(pattern), text) == bool(re.search(pattern, text))


@seeded
@given(st.sets(st.integers(0, 300), min_size=1), st.integers(0, 99), st.integers(1, 50))
def test_numbers_and_ranges_read_back(cpus, first, count):
    span = range(first, first + count + 1)
    assert parse_cpus(f"{format_cpus(list(cpus))}, {first}-{span[-1]}") == sorted({*cpus, *span})
    assert choose_layers(f"{first}-{span[-1]}", model_of(200)) == span
    assert scale_labels(f"{-first} to {count}") == [str(level) for level in range(-first, count + 1)]
    assert deadline(first, f"{count}h") == deadline(first, f"{60 * count}m") == first + 3600 * count


@seeded
@given(st.integers(1, 40), st.integers(1, 8))
def test_the_parts_of_a_model_hold_each_layer_once(layers, parts):
    layers += parts
    held = [layer for part in range(parts) for layer in choose_layers(f"{part + 1}/{parts}", model_of(layers))]
    assert held == list(range(layers))


@seeded
@given(st.ip_addresses().map(str) | st.just("head.example"), st.integers(1, 65535))
def test_an_address_reads_back(host, port):
    assert parse_address(str(Address(host, port))) == (host, port)


@seeded
@given(st.lists(st.text("abc", min_size=1, max_size=3), min_size=2, max_size=4, unique=True))
def test_choices_are_the_same_however_they_are_typed(choices):
    for typed in (tuple(choices), (", ".join(choices),), (json.dumps(choices),)):
        assert spec_from_flags({"choices": typed}).choices == choices


PARSERS = {
    "cpus": parse_cpus,
    "address": parse_address,
    "layers": lambda text: choose_layers(text, model_of(4)),
    "redis": lambda text: _kombu_url(f"redis://{text}"),
    "choices": lambda text: spec_from_flags({"choices": (text,)}),
}


@pytest.mark.parametrize("name", PARSERS)
@seeded
@given(spelled_from(*'0129-/,:[]@?=. "a²٣', "99999", "db="))
def test_any_text_is_read_or_refused_with_a_message(name, text):
    try:
        assert PARSERS[name](text)
    except (SetupError, BadInput) as error:
        assert str(error)


@seeded
@given(st.lists(st.dictionaries(st.sampled_from(["role", "from", "content", "value", "parts", "x"]), values)) | values)
def test_any_value_is_a_conversation_or_a_bad_row(value):
    with suppress(RowError):
        assert all(message.keys() <= {"role", "content"} for message in as_messages("messages", value))


@seeded
@given(
    st.sampled_from(["a", "row", "a[0]", "a + a", "a * 9", "a in a"]),
    spelled_from("|first", "|list", "|sort", "|int", "|join"),
    values,
)
def test_a_template_gives_text_or_a_message_for_any_cell(expression, filters, cell):
    with suppress(RowError, InputError):
        assert " at 0x" not in Template("{{ (" + expression + ")" + filters + " }}").render(Columns({"a": cell}))
