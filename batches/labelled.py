"""The jobs of a labelled dataset, read as its rows will be. So they are calibrated while it still runs."""

from array import array
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from typing_extensions import TypedDict

from promptmill.core.decisions import is_bare_label
from promptmill.core.outcomes import DecisionOutcome
from promptmill.core.records import Batch, BatchJob
from promptmill.ledger import rows
from promptmill.ledger.database import Database
from promptmill.pipeline.labels.accuracy import Confusion
from promptmill.pipeline.labels.labeller import Labeller, Verdict, shortened
from promptmill.pipeline.labels.report import LabelReport
from promptmill.pipeline.labels.tally import LabelTally
from promptmill.pipeline.spec import stored_recipe
from promptmill.pipeline.steps.decide import Decide


class RowLabel(TypedDict):
    label: str
    output: str | float  # as in the export: the label, or on a scale the expected score
    confidence: float | None  # these two are None, and the next is empty, if a hosted model gave only a label
    label_mass: float | None
    probabilities: dict[str, float]
    guess: str  # the model's own label
    uncalibrated: str
    known: str | None


class Survey(NamedTuple):
    ranking: "array[int]"  # the indexes of the ended rows: the least sure first, and last those that have no label
    table: list[Confusion]  # of known rows, right ones too
    report: LabelReport


class LabelledJobs:
    def __init__(self, database: Database, batch: Batch) -> None:
        step = stored_recipe(batch.recipe).leading_step
        assert isinstance(step, Decide)
        self._database, self._batch, self._step, self.labels = database, batch, step, step.label_list
        self._shows_known = step.column("guess") in (batch.recipe_state or {}).get("columns", ())

    def label_of(self, job: BatchJob) -> RowLabel | None:
        if job.state != "completed":
            return None
        verdict = self._verdict(job)
        found: RowLabel = {
            "label": verdict.label,
            "output": shortened(verdict.output),
            "confidence": shortened(verdict.confidence),
            "label_mass": shortened(verdict.decision.mass),
            "probabilities": dict(zip(self.labels, map(shortened, verdict.decision.probabilities), strict=True)),
            "guess": verdict.decision.label,
            "uncalibrated": job.choices[0].text,
            "known": self._labeller.known_label(job.fields or {}),
        }
        if is_bare_label(_weights(job)):
            found |= {"confidence": None, "label_mass": None, "probabilities": {}}
        return found

    def survey(self) -> Survey:
        indexes, confidences, pairs = array("q"), array("d"), Counter[tuple[str, str]]()
        labeller, tally = self._labeller, self._step.report(None)
        assert isinstance(tally, LabelTally)
        for job in self._jobs():
            indexes.append(job.row_index)
            confidences.append(self._verdict(job).confidence if job.state == "completed" else np.inf)
            if job.state == "completed":
                weights, cells = _weights(job), job.fields or {}
                note = labeller.note(
                    labeller.verdict(weights, cells), weights, cells, f"line {job.custom_id.split('-')[1]}"
                )
                tally.add(note)
                pairs[note.known or "", note.label] += bool(note.known)
        ranking = array("q", np.asarray(indexes)[np.argsort(confidences, kind="stable")].tobytes())
        table: list[Confusion] = [{"known": known, "given": given, "rows": n} for (known, given), n in (+pairs).items()]
        report = tally.summary()
        if not self._shows_known:
            report["counts"] = tally.state()["sums"]["guesses"]
        return Survey(ranking, table, report)

    @cached_property
    def _labeller(self) -> Labeller:
        labeller = self._step.labeller()
        if self._step.calibrate:
            labeller.calibrate((_weights(job), job.fields or {}) for job in self._jobs() if job.state == "completed")
        return labeller

    def _verdict(self, job: BatchJob) -> Verdict:
        return self._labeller.verdict(_weights(job), (job.fields or {}) if self._shows_known else {})

    def _jobs(self) -> Iterator[BatchJob]:
        return rows.in_input_order(self._database, self._batch.id, self._batch.total, logprobs=False)


def _weights(job: BatchJob) -> list[float]:
    return job.result_as(DecisionOutcome).label_logprobs[0]
