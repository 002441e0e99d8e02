"""Fixtures that run commands in a folder of their own."""

import json
import secrets

import pytest
from click.testing import CliRunner

from promptmill.cli.main import main
from promptmill.cli.messages import note


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def write(folder):
    """Writes JSON lines under a new name, so that tests on a shared service never resume each other's batches."""

    def written(rows):
        path = folder / f"{secrets.token_hex(4)}.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path.name

    return written


@pytest.fixture
def offline(folder):
    """Runs a command in this process, and checks its exit code."""

    def invoke(*arguments, code=0, **options):
        note.cache_clear()
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
        assert result.exit_code == code, result.output
        return result

    return invoke


@pytest.fixture
def cli(offline, service):
    """Like `offline`, against the shared service."""
    return lambda *arguments, **options: offline(*arguments, "--server", service.url, **options)
