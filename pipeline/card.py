"""A Hugging Face dataset card. It holds no time or id, so the same dataset always has the same card."""

import glob
import re
from collections.abc import Mapping
from typing import Any

import yaml

from promptmill.pipeline.document import recipe_text
from promptmill.pipeline.split_files import file_name

_SIZES = ("1K", "10K", "100K", "1M", "10M", "100M", "1B")


def dataset_card(
    manifest: Mapping[str, Any], given_recipe: dict[str, Any], output_name: str, features: list[Any] | None
) -> str:
    """`output_name` and `features` are for a dataset of several files, which the card tells `datasets` how to load."""
    counts, source = manifest["counts"], manifest["input"]
    rows = counts.get("accepted", counts["rows"])
    header: dict[str, Any] = {"tags": ["synthetic", "promptmill"], "size_categories": [_size_category(rows)]}
    if splits := manifest.get("splits", []):
        files = [{"split": own["name"], "path": glob.escape(file_name(output_name, own["name"]))} for own in splits]
        header["configs"] = [{"config_name": "default", "data_files": files}]
        header |= {"dataset_info": {"features": features}} if features else {}
    shares = [[own["name"], own["value"], f"{own['rows']:,}"] for own in splits]
    origin = f" from {_text(source['filename'])} (SHA-256 `{source['sha256']}`)" if source.get("sha256") else ""
    recipe = recipe_text(given_recipe)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", recipe))])
    models = [[model[name] for name in ("model", "commit", "precision", "kernel")] for model in manifest["models"]]
    steps = [
        [step["name"], f"{step['rows_in']:,}", f"{step['rows_out']:,}", _reasons(step["rejected"])]
        for step in manifest["steps"]
    ]
    labels = [[name, *_accuracy(report["gold"])] for name, report in manifest["labels_by_step"].items()]
    tests = [
        [name, len(own["scores"]), f"{own['accuracy']:.0%}"] for name, own in manifest.get("tests_by_step", {}).items()
    ]
    parts = [
        f"---\n{yaml.safe_dump(header, sort_keys=False)}---",
        "# A synthetic dataset",
        f"Promptmill {manifest['promptmill_version']} made it{origin}. Rows: {rows:,}.",
        *(["**The run did not complete, so this is not the whole dataset.**"] * (manifest["status"] != "completed")),
        *(["## Splits", _table(["Split", "Value", "Rows"], shares)] if shares else []),
        *(["## Models", _table(["Model", "Commit", "Precision", "Kernel"], models)] if models else []),
        "## Steps",
        _table(["Step", "Rows in", "Rows out", "Left out"], steps),
        *(["## Labels", _table(["Step", "Known rows", "Accuracy, with its 95% margin"], labels)] if labels else []),
        *(["## Judges", _table(["Step", "Tests", "Accuracy on them"], tests)] if tests else []),
        "## Recipe",
        f"{fence}yaml\n{recipe}{fence}",
    ]
    return "\n\n".join(parts) + "\n"


def _accuracy(gold: Mapping[str, Any] | None) -> tuple[str, str]:
    """Of the model alone."""
    if not (gold and (own := gold["calibrated"] or gold["plain"])):
        return "0", "Not measured"
    return f"{gold['known_rows']:,}", f"{own['accuracy']:.1%} ± {own['margin']:.1%}"


def _size_category(rows: int) -> str:
    above = len(str(rows)) - 3
    return f"n<{_SIZES[0]}" if above < 1 else f"{_SIZES[above - 1]}<n<{_SIZES[above]}"


def _reasons(rejected: Mapping[str, int]) -> str:
    return ", ".join(f"{rows:,} {reason}" for reason, rows in rejected.items())


def _table(names: list[str], rows: list[list[Any]]) -> str:
    lines = [names, ["---"] * len(names), *([_text(str(cell or "")) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _text(text: str) -> str:
    """A user's name for something stays text in Markdown."""
    return re.sub(r"([\\`*\[\]<>|&])", r"\\\1", " ".join(text.split()))
