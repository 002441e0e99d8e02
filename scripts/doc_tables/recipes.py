import inspect
from collections.abc import Iterator
from typing import get_args

from pydantic import BaseModel

from promptmill.core.requests import Sampling
from promptmill.pipeline.dataset import InputSpec
from promptmill.pipeline.other_files import OtherFile
from promptmill.pipeline.spec import NOT_IN_RECIPES, OneStep, Recipe
from promptmill.pipeline.steps.asking import Asking
from promptmill.pipeline.steps.base import Step
from promptmill.pipeline.steps.chaining import Chaining
from promptmill.pipeline.steps.learning import Learn
from promptmill.pipeline.steps.output import Output
from promptmill.pipeline.steps.testing import KnownRow
from scripts.doc_tables.fields import Links, field_blocks
from scripts.doc_tables.markdown import anchor, table

_PARTS: dict[str, type[BaseModel]] = {
    "Prompting": Asking,
    "Input": InputSpec,
    "Output": Output,
    "Learning": Learn,
    "A test": KnownRow,
    "Another file": OtherFile,
}


def blocks() -> Iterator[str]:
    steps = {name: _step(name) for name in OneStep.model_fields}
    links: Links = {Sampling: "[sampling](routes.md#sampling)", OneStep: "[steps](#steps)"}
    links |= {model: f"[{title.lower()}](#{anchor(title)})" for title, model in _PARTS.items()}
    links |= {step: f"[`{name}`](#{name})" for name, step in steps.items() if step}

    yield "[Recipes](../recipes.md) explains how they run, and [templates](../templates.md) how a step reads a row."
    yield "## The recipe"
    yield from field_blocks(Recipe, links)
    yield "## Steps"
    yield table(
        ("Step", "Does"),
        (
            (links[step], inspect.getdoc(step) or "") if step else (f"`{name}`", _description(name))
            for name, step in steps.items()
        ),
    )
    for name, step in steps.items():
        if step:
            refused = step.UNSUITED if issubclass(step, Chaining) else NOT_IN_RECIPES.keys() & step.model_fields
            yield f"### {name}"
            yield from field_blocks(step, links, refused)
    for title, model in _PARTS.items():
        yield f"## {title}"
        yield from field_blocks(model, links)


def _step(name: str) -> type[Step] | None:
    """None for one that is written as a bare value."""
    kind = get_args(OneStep.model_fields[name].annotation)[0]
    return kind if inspect.isclass(kind) and issubclass(kind, Step) else None


def _description(name: str) -> str:
    return OneStep.model_fields[name].description or ""
