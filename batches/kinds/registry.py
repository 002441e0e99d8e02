from promptmill.batches.kinds.base import BatchKind
from promptmill.batches.kinds.openai.kind import OpenAIKind
from promptmill.batches.kinds.recipe.kind import RecipeKind
from promptmill.batches.request import BatchRequest
from promptmill.core.records import Batch


def kind_for(asked: BatchRequest | Batch) -> type[BatchKind]:
    return OpenAIKind if asked.recipe is None else RecipeKind


def kind_of(batch: Batch) -> BatchKind:
    return kind_for(batch)(batch)
