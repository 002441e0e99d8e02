"""A step travels as safetensors, and its picks as JSON. Neither format can carry code."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import TypeAdapter

from promptmill.models.ops.interface import DRAW, PAGE_TOKENS, Indices, Placement, Tensor
from promptmill.worker.engine.sampling import Edit, Picks, SamplingPlan, Wanted
from promptmill.worker.stages.errors import PipelineBroken

Arrays = dict[str, NDArray[Any]]
_PICKS = TypeAdapter(Picks)


class StepMessage(NamedTuple):
    hidden: Tensor
    placement: Placement
    logit_rows: Indices
    plan: Arrays  # only the last stage unpacks it


def encode_step(step: StepMessage) -> bytes:
    arrays = {"hidden": step.hidden, "logit_rows": step.logit_rows}
    arrays |= step.placement._asdict() | step.plan
    return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})


def decode_step(message: bytes, context_tokens: int, pages: int) -> StepMessage:
    """The limits are the receiver's. The kernels check no index, so one beyond them would corrupt its memory."""
    arrays = safetensors.numpy.load(message)
    hidden, logit_rows = arrays.pop("hidden"), arrays.pop("logit_rows")
    placement = Placement(*map(arrays.pop, Placement._fields))
    positions, tables, page_ids = placement.positions, placement.tables, placement.pages
    if not (
        len(positions) == len(tables) == len(hidden)
        and _all_below(positions, context_tokens)
        and _all_below(page_ids, pages)
        and _all_below(placement.copies[:, 0], 1)
        and _all_below(placement.copies[:, 1:], pages)
        and _all_below(tables, len(page_ids))
        and _all_below(tables + positions // PAGE_TOKENS, len(page_ids))
        and _all_below(arrays["draws"].view(DRAW)["mask"] + 1, len(arrays["masks"]) + 1)
    ):
        raise PipelineBroken("a step pointed outside this stage's memory")
    return StepMessage(hidden, placement, logit_rows, arrays)


def pack_plan(plan: SamplingPlan) -> Arrays:
    edits = [edit for _, edit in plan.edits]
    return {
        "draws": np.array(plan.draws, DRAW).view(np.uint8),
        "masks": plan.stacked_masks().view(np.uint8),
        "wanted": np.array([(row, *wanted) for row, wanted in plan.wanted.items()], np.int64),
        "asked_rows": np.array(list(plan.asked), np.int64),
        "asked_bounds": np.cumsum([0, *map(len, plan.asked.values())]),
        "asked_token_ids": np.array([token_id for asked in plan.asked.values() for token_id in asked], np.int64),
        "edit_rows": np.array([row for row, _ in plan.edits], np.int64),
        "edit_bounds": np.cumsum([0, *(len(edit.token_ids) for edit in edits)]),
        "edit_token_ids": _joined([edit.token_ids for edit in edits], np.int64),
        "edit_offsets": _joined([np.broadcast_to(edit.offsets, len(edit.token_ids)) for edit in edits], np.float32),
        "edit_repetitions": np.array([edit.repetition for edit in edits], np.float64),
    }


def unpack_plan(arrays: Arrays) -> SamplingPlan:
    edits = [
        Edit(arrays["edit_token_ids"][start:end], arrays["edit_offsets"][start:end], repetition)
        for (start, end), repetition in zip(
            pairwise(arrays["edit_bounds"].tolist()), arrays["edit_repetitions"].tolist(), strict=True
        )
    ]
    asked = [arrays["asked_token_ids"][start:end].tolist() for start, end in pairwise(arrays["asked_bounds"].tolist())]
    return SamplingPlan(
        draws=arrays["draws"].view(DRAW).tolist(),
        edits=list(zip(arrays["edit_rows"].tolist(), edits, strict=True)),
        masks=[mask.tobytes() for mask in arrays["masks"]],
        wanted={row: Wanted(*wanted) for row, *wanted in arrays["wanted"].tolist()},
        asked=dict(zip(arrays["asked_rows"].tolist(), asked, strict=True)),
    )


def encode_picks(picks: Picks) -> bytes:
    return _PICKS.dump_json(picks)


def decode_picks(message: bytes) -> Picks:
    return _PICKS.validate_json(message)


def _joined(parts: list[NDArray[Any]], dtype: type[np.generic]) -> NDArray[Any]:
    return np.concatenate([np.empty(0, dtype), *parts], dtype=dtype)


def _all_below(values: NDArray[Any], limit: int) -> bool:
    return bool(((values >= 0) & (values < limit)).all())
