from promptmill.batches.kinds.base import BatchKind
from promptmill.batches.kinds.dataset import DatasetKind
from promptmill.batches.kinds.openai import OpenAIKind
from promptmill.batches.kinds.recipe.kind import RecipeKind
from promptmill.batches.request import BatchRequest
from promptmill.core.records import Batch

KINDS: tuple[type[BatchKind], ...] = (RecipeKind, DatasetKind, OpenAIKind)  # the first that fits


def kind_for(asked: BatchRequest | Batch) -> type[BatchKind]:
    return next(kind for kind in KINDS if getattr(asked, kind.field) is not None)


def kind_of(batch: Batch) -> BatchKind:
    return kind_for(batch)(batch)
