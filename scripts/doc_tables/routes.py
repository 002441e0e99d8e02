import inspect
import re
from collections.abc import Iterator

from pydantic import BaseModel

from promptmill.api.app import app_with_routes
from promptmill.api.paging import Paging
from promptmill.api.routing import operation_of
from promptmill.batches.reviews.request import ReviewSpec
from promptmill.core.requests import Sampling
from promptmill.pipeline.comparison import Comparison
from promptmill.pipeline.dataset import DatasetSpec, InputSpec
from promptmill.pipeline.spec import Recipe
from promptmill.wire.requests import SharedFields
from scripts.doc_tables.fields import Links, field_blocks
from scripts.doc_tables.markdown import anchor, table

_PARTS: dict[str, type[BaseModel]] = {
    "Sampling": Sampling,
    "Every completion": SharedFields,
    "Paging": Paging,
    "A dataset": DatasetSpec,
    "A comparison": Comparison,
    "A review": ReviewSpec,
}


def blocks() -> Iterator[str]:
    links: Links = {Recipe: "[a recipe](steps.md#the-recipe)", InputSpec: "[input](steps.md#input)"}
    links |= {model: f"[{title.lower()}](#{anchor(title)})" for title, model in _PARTS.items()}
    routes = list(_routes())

    yield "[HTTP API](../api.md) explains the replies and errors. A service gives every schema at `/openapi.json`."
    yield table(
        ("Route", "Does"),
        ((f"[`{route}`](#{anchor(route)})" if model else f"`{route}`", summary) for route, summary, model in routes),
    )
    for route, _, model in routes:
        if model:
            yield f"## {route}"
            yield from [f"It takes the fields of {links[model]}."] if model in links else field_blocks(model, links)
    for title, model in _PARTS.items():
        yield f"## {title}"
        yield from field_blocks(model, links)


def _routes() -> Iterator[tuple[str, str, type[BaseModel] | None]]:
    """Each with its summary, and the model of its body or else its query."""
    app = app_with_routes()
    for rule in app.url_map.iter_rules():
        if operation := operation_of(view := app.view_functions[rule.endpoint]):
            path = re.sub(r"<.+?>", "{id}", rule.rule)
            summary = (inspect.getdoc(view) or "").partition("\n")[0] + " It needs no key." * operation.public
            yield f"{operation.method} {path}", summary, operation.body or operation.form or operation.query
