"""Telling a table that Promptmill wrote, and that nobody has changed since."""

import glob
import json
from pathlib import Path

from promptmill.client.outputs import MANIFEST
from promptmill.pipeline.survey import file_sha256


def is_own_table(path: Path) -> bool:
    """By a manifest beside it. Only CSV and TSV matter, since no other format changes a cell's text."""
    manifests = path.parent.glob(f"{glob.escape(path.name.partition('.')[0])}*.{MANIFEST}")
    digests = {digest for manifest in manifests for digest in _table_digests(manifest)}
    return bool(digests) and file_sha256(path) in digests


def _table_digests(manifest: Path) -> list[str]:
    try:
        outputs = json.loads(manifest.read_bytes())["outputs"]
        return [str(output["sha256"]) for output in outputs if output["format"] in ("csv", "tsv")]
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return []
