"""Record the version that made each batch, make room for encoders, and give what 0.1.0 stored the shape of 0.2.0."""

import json
import math
from collections import Counter
from typing import Any

import sqlalchemy as sa
from alembic import context, op

revision = "0003"
down_revision = "0002"

_JOBS_AT_ONCE = 50  # an outcome with log-probabilities can take megabytes
_START, _END = "<think>", "</think>"
_NEW_IN_CHOICE = dict.fromkeys(("reasoning", "label_logprobs", "label_mass", "tool_calls"))
_NEW_IN_SUMMARY: dict[str, Any] = {"has_tools": False, "label_columns": []}
# 0.1.0 noted no arithmetic revision, and pinned no tokenizer.
_RAN_ON_FIRST_RELEASE = "kernel IS NOT NULL AND arithmetic_revision IS NULL"
_BEGUN_BY_FIRST_RELEASE = (
    f'("commit" IS NOT NULL AND tokenizer IS NULL) OR id IN (SELECT batch_id FROM jobs WHERE {_RAN_ON_FIRST_RELEASE})'
)


def upgrade() -> None:
    op.add_column("batches", sa.Column("promptmill_version", sa.Text()))
    op.add_column("jobs", sa.Column("vectors", sa.LargeBinary()))
    op.add_column("workers", sa.Column("encoder", sa.Text()))
    op.add_column("workers", sa.Column("libraries", sa.Text(), nullable=False, server_default="{}"))
    op.add_column("models", sa.Column("encoder", sa.Text()))
    _note_versions()
    _complete_input_summaries()
    _rewrite_outcomes()
    op.execute(f"UPDATE jobs SET arithmetic_revision = 1 WHERE {_RAN_ON_FIRST_RELEASE}")


def _note_versions() -> None:
    """A database that 0.2.0 has migrated can hold batches of both releases."""
    is_first = "1 = 1" if context.config.attributes["stored_revision"] == "0001" else _BEGUN_BY_FIRST_RELEASE
    op.execute(f"UPDATE batches SET promptmill_version = CASE WHEN {is_first} THEN '0.1.0' ELSE '0.2.0' END")


def _complete_input_summaries() -> None:
    connection = op.get_bind()
    read = sa.text("SELECT dataset_state FROM batches WHERE id = :id")
    write = sa.text("UPDATE batches SET dataset_state = :summary, promptmill_version = '0.1.0' WHERE id = :id")
    for batch_id in connection.scalars(sa.text("SELECT id FROM batches WHERE dataset_state IS NOT NULL")).all():
        summary = json.loads(connection.execute(read, {"id": batch_id}).scalar_one())
        if "has_tools" not in summary:
            connection.execute(write, {"id": batch_id, "summary": _encoded(summary | _NEW_IN_SUMMARY)})


def _rewrite_outcomes() -> None:
    connection, reasoning_tokens, after = op.get_bind(), Counter[str](), 0
    read = sa.text(
        "SELECT number, batch_id, request, outcome FROM jobs WHERE number > :after AND outcome IS NOT NULL"
        f" AND {_RAN_ON_FIRST_RELEASE} ORDER BY number LIMIT {_JOBS_AT_ONCE}"
    )
    write = sa.text("UPDATE jobs SET outcome = :outcome, brief_outcome = :brief WHERE number = :number")
    while jobs := connection.execute(read, {"after": after}).all():
        changes = []
        for number, batch_id, request, stored in jobs:
            outcome = rewritten(json.loads(stored), json.loads(request))
            changes.append({"number": number, "outcome": _encoded(outcome), "brief": _without_logprobs(outcome)})
            reasoning_tokens[batch_id] += outcome["usage"]["reasoning_tokens"]
        connection.execute(write, changes)
        after = jobs[-1].number
    count = sa.text("UPDATE batches SET reasoning_tokens = reasoning_tokens + :tokens WHERE id = :id")
    for batch_id, tokens in (+reasoning_tokens).items():
        connection.execute(count, {"id": batch_id, "tokens": tokens})


def rewritten(outcome: dict[str, Any], request: dict[str, Any]) -> dict[str, Any]:
    """0.1.0 kept a choice's reasoning inside its text, and did not count it."""
    is_open = outcome.pop("starts_in_reasoning", False)
    is_chat = request.get("messages") or request.get("as_user_turn")
    answer_format = (request.get("response_format") or {}).get("type", "text")
    was_bound = answer_format != "text" or request.get("regex") or request.get("choices")  # from its first token on
    choices = [
        choice | _NEW_IN_CHOICE | (_parts(choice["text"], is_open) if is_chat and not was_bound else {})
        for choice in outcome["choices"]
    ]
    usage = outcome["usage"] | {"reasoning_tokens": sum(map(_estimated_reasoning_tokens, choices))}
    return outcome | {"choices": choices, "usage": usage, "prompt_token_ids": None}


def _parts(text: str, is_open: bool) -> dict[str, str]:
    if not is_open and not text.lstrip().startswith(_START):
        return {}
    reasoning, _, answer = (text if is_open else text.lstrip().removeprefix(_START)).partition(_END)
    return {"reasoning": reasoning.strip(), "text": answer.lstrip()}


def _estimated_reasoning_tokens(choice: dict[str, Any]) -> int:
    """By its share of the characters, as there is no tokenizer here."""
    if not (chars := len(choice["reasoning"] or "")):
        return 0
    return math.ceil(len(choice["token_ids"]) * chars / (chars + len(choice["text"])))


def _without_logprobs(outcome: dict[str, Any]) -> str | None:
    if not (outcome["prompt_logprobs"] or any(choice["logprobs"] for choice in outcome["choices"])):
        return None
    choices = [choice | {"logprobs": None} for choice in outcome["choices"]]
    return _encoded(outcome | {"prompt_logprobs": None, "choices": choices})


def _encoded(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
