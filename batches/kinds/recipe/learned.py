"""The files that a step which learns has left with its batch."""

import base64
import json

from promptmill.batches.kinds.recipe.running import block_name
from promptmill.core.records import Batch, Json
from promptmill.ledger import recipe_blocks
from promptmill.ledger.database import Database
from promptmill.pipeline.steps.learning import LEARNER, REVIEW


def review_rows(database: Database, batch: Batch, step: str | None) -> list[Json] | None:
    """Without a step, those of the last that has any."""
    found = _kept(database, batch, REVIEW, step)
    return found if isinstance(found, list) else None


def learner_bytes(database: Database, batch: Batch, step: str | None) -> bytes | None:
    found = _kept(database, batch, LEARNER, step)
    return base64.b64decode(found) if isinstance(found, str) else None


def _kept(database: Database, batch: Batch, purpose: str, step: str | None) -> object:
    for name in [step] if step else reversed((batch.recipe_state or {}).get("reports", {})):
        if blocks := list(recipe_blocks.named(database, batch.id, block_name(batch.tally, f"{purpose} of {name}"))):
            return json.loads(blocks[-1])[0]
    return None
