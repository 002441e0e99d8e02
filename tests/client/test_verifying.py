"""What stops a verification before any model is asked."""

import pytest

from promptmill.client.errors import BadInput
from promptmill.client.reporting import Reporter
from promptmill.client.verifying.checking import verify
from promptmill.client.verifying.claims import CannotCheck
from promptmill.client.verifying.comparing import View, explained
from promptmill.client.verifying.inputs import Given
from promptmill.client.verifying.rows import UNREADABLE, Form
from promptmill.core.settings import Settings


def test_a_path_that_cannot_be_looked_at_is_bad_input(tmp_path):
    with pytest.raises(BadInput, match="x" * 300):
        verify(tmp_path / ("x" * 300), Given(None), Settings(), Reporter(), None, None)


def test_an_outline_that_a_workbook_cannot_hold_is_an_obstacle():
    with pytest.raises(CannotCheck, match=r"`verify\.all`"):
        list(Form("xlsx").as_if_written([{"text": "x" * 40_000}]))


def test_two_lines_that_cannot_be_read_are_not_taken_for_equal():
    rows = View([{UNREADABLE: "nested too deeply"}], [0])
    assert [fault for _, fault in explained(rows, rows, Form("jsonl"))] == ["cannot be read: nested too deeply"]
