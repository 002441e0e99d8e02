"""Choosing a batch's rows while it runs."""

import logging
from typing import NamedTuple

from typing_extensions import TypedDict

from promptmill.core.records import ACCEPTED, SURPLUS, Batch, BatchJob, LineError, Tally
from promptmill.core.requests import JobRequest
from promptmill.ledger import batches, rows
from promptmill.ledger.database import Database
from promptmill.pipeline.checks import Judge
from promptmill.pipeline.dataset import DatasetSpec
from promptmill.pipeline.planning import rows_for

CHECK_FAILED = "check_failed"  # the checks themselves broke on this answer
VERDICTS = (
    *(ACCEPTED, SURPLUS, "failed", "cancelled", CHECK_FAILED, "cut_off", "too_short", "too_long"),
    *("must_match", "must_not_match", "too_deep", "schema", "duplicate", "near_duplicate"),
)
_MOST_ROWS_FOR_A_GUESS = 256

log = logging.getLogger(__name__)


class Need(NamedTuple):
    rows: int  # that the batch should have
    is_met: bool
    has_more: bool = False  # it can get further at once, without any row ending
    error: LineError | None = None  # it can never be met, so the batch is cancelled


class Progress(TypedDict):
    target: int | None
    max_attempts: int | None
    attempts: int
    accepted: int | None  # None if the dataset has no checks
    rejected: dict[str, int]


class Selection:
    """Takes every row."""

    is_waiting = False  # for something other than rows to end, so it is asked again in any case

    def advance(self, batch: Batch) -> Need:
        return Need(batch.total, batch.ended_rows == batch.total)


class CheckedSelection(Selection):
    """Rows are judged strictly in input order, each once all before it have ended, and every row's seed is fixed. So
    the chosen set does not depend on timing, on the number of workers, or on how many rows were queued ahead."""

    def __init__(self, database: Database, spec: DatasetSpec) -> None:
        self._database, self._spec = database, spec
        self._judge = Judge(spec)
        self._remembered: Tally | None = None  # the tally that the judge's memory of accepted answers matches

    def advance(self, batch: Batch) -> Need:
        spec, tally, total = self._spec, batch.tally or Tally(), batch.total
        if batch.ended_rows > tally.judged and tally.accepted != spec.target:
            tally = self._judge_ended_rows(batch.id, tally)
        if not spec.target:
            return Need(total, tally.judged == total)
        if tally.accepted == spec.target or tally.judged >= spec.attempts_allowed:
            return Need(total, True)
        needed = (spec.target - tally.accepted) * (tally.judged + 1) / (tally.accepted + 1)
        if total - tally.judged >= needed / 2:
            return Need(total, False)
        needed = min(needed, max(total, _MOST_ROWS_FOR_A_GUESS))  # a rate from few rows can be far too low
        return Need(max(total, tally.judged + rows_for(needed, spec.attempts_allowed - tally.judged)), False)

    def _judge_ended_rows(self, batch_id: str, tally: Tally) -> Tally:
        remembered, self._remembered = self._remembered, None
        if remembered != tally:
            self._judge = Judge(self._spec)
            for row in rows.in_input_order(self._database, batch_id, 0, tally.judged, logprobs=False):
                self._verdict(row)
        while tally.accepted != self._spec.target and (judged := self._judge_page(batch_id, tally)):
            after, verdicts = judged
            with self._database.write() as connection:
                standing = batches.standing(connection, batch_id)
                if not standing or standing.tally != tally:  # another process, or a retry, came first
                    return (standing and standing.tally) or tally
                rows.store_verdicts(connection, verdicts)
                if after.accepted == self._spec.target:
                    rows.mark_surplus(connection, batch_id, after.judged)
                batches.change(connection, batch_id, tally=(tally := after))
        self._remembered = tally
        return tally

    def _judge_page(self, batch_id: str, tally: Tally) -> tuple[Tally, dict[str, str]] | None:
        with self._database.read() as connection:
            stop = rows.first_unfinished(connection, batch_id, tally.judged)
        after, verdicts = Tally(tally.retries, dict(tally.verdicts)), {}
        for row in rows.in_input_order(self._database, batch_id, tally.judged, stop, logprobs=False):
            if after.accepted != self._spec.target:
                verdict = verdicts[row.id] = self._verdict(row)
                after.verdicts[verdict] = after.verdicts.get(verdict, 0) + 1
        return (after, verdicts) if verdicts else None

    def _verdict(self, row: BatchJob) -> str:
        if row.state != "completed":
            return row.state
        choice = row.choices[0]
        try:
            request = JobRequest.model_validate(row.request)
            return self._judge.verdict(request, choice.text, choice.finish_reason, choice.tool_calls)
        except (MemoryError, OSError):  # not this answer's doing, so no verdict may rest on it
            raise
        except Exception:
            log.exception("The checks broke on %s, so it is rejected", row.id)
            return CHECK_FAILED
