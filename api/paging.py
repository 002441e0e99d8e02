"""OpenAI's list envelope, and pages that start after an id."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, Generic, Literal, TypeVar

from pydantic import Field
from typing_extensions import TypedDict

from promptmill.api.routing import Query
from promptmill.ledger.reading import Span

Item = TypeVar("Item")
Listed = TypeVar("Listed", bound=Mapping[str, Any])


class Page(TypedDict, Generic[Item]):
    object: Literal["list"]
    data: list[Item]
    first_id: str | None
    last_id: str | None
    has_more: bool


class Deleted(TypedDict):
    id: str
    object: str
    deleted: bool


class Paging(Query):
    after: str | None = Field(None, description="The id of the last item on the page before.")
    limit: int = Field(20, ge=1, le=100, description="Most items on a page.")
    order: Literal["asc", "desc"] = Field("desc", description="By time of creation.")

    @property
    def span(self) -> Span:
        """One more than is shown, to tell whether there are more."""
        return Span(self.after, self.limit + 1, self.order == "asc")


def page(found: Iterable[Listed], paging: Paging, is_cut: bool = False) -> Page[Listed]:
    listed = list(islice(found, paging.limit + 1))
    data = listed[: paging.limit]
    return {
        "object": "list",
        "data": data,
        "first_id": data[0]["id"] if data else None,
        "last_id": data[-1]["id"] if data else None,
        "has_more": is_cut or len(listed) > len(data),
    }
