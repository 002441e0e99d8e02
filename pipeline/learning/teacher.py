"""A language model that answers some rows, so that a learner can label the others."""

from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any

from promptmill.core.decisions import Decision, is_bare_label
from promptmill.core.outcomes import DecisionOutcome
from promptmill.pipeline.cells import Answer, Cell
from promptmill.pipeline.encoding import failure_of
from promptmill.pipeline.labels.labeller import Labeller, shortened
from promptmill.pipeline.labels.report import LabelReport
from promptmill.pipeline.labels.tally import LabelTally
from promptmill.pipeline.learning.examples import Example
from promptmill.pipeline.learning.review_file import KNOWN
from promptmill.pipeline.prompts import Prompts
from promptmill.pipeline.rows import BAD_ROW, Cells, Rejection, identity, seed_of
from promptmill.pipeline.templates.columns import RowError

Weights = list[float]  # of the labels, as raw log-probabilities


class Teacher:
    def __init__(self, model: str, prompts: Prompts, labeller: Labeller, seed: int, calibrates: bool) -> None:
        """The labeller's gold column is KNOWN."""
        self._model, self._prompts, self._labeller = model, prompts, labeller
        self._seed, self._calibrates = seed, calibrates
        self.weights: dict[int, Weights] = {}  # by row
        self.failures: list[Rejection] = []
        self._by_request: dict[str, Weights] = {}

    def ask(self, rows: Mapping[int, Cells]) -> Generator[list[Cell], Any, None]:
        """A row that fails is left to the learner."""
        cells = {}
        for row, own in rows.items():
            try:
                cells[row] = self._cell(own)
            except RowError as error:
                self.failures.append(Rejection(BAD_ROW, str(error)))
        answers: list[Answer] = (yield list(cells.values())) if cells else []
        for (row, cell), found in zip(cells.items(), map(_weights_in, answers), strict=True):
            if isinstance(found, Rejection):
                self.failures.append(found)
            else:
                self.weights[row] = self._by_request[identity(cell.request)] = found

    def ask_one(self, cells: Cells) -> Generator[Cell, Any, Decision | Rejection]:
        """Raises RowError."""
        found = _weights_in((yield self._cell(cells)))
        return found if isinstance(found, Rejection) else self.decision(found)

    def recall(self, cells: Cells) -> Decision | None:
        """If it has been asked just what this row would ask."""
        try:
            weights = self._by_request.get(identity(self._cell(cells).request))
        except RowError:
            return None
        return self.decision(weights) if weights else None

    def calibrate(self, rows: Iterable[int]) -> None:
        """On rows that stand for the table. Known answers have no part in it, since they measure the learner."""
        if self._calibrates:
            self._labeller.calibrate((self.weights[row], {}) for row in rows if row in self.weights)

    def decision(self, weights: Weights) -> Decision:
        """Its mass is 0 if the model gives no probabilities."""
        decision = self._labeller.verdict(weights, {}).decision
        return decision._replace(mass=0) if is_bare_label(weights) else decision

    def example(self, row: int, key: str, measures: bool) -> Example:
        decision = self.decision(self.weights[row])
        return Example(key, decision.label, measures, "model", "", list(map(shortened, decision.probabilities)))

    def report(self, known: Mapping[int, str]) -> LabelReport:
        """`known` has the right label of the rows that may measure it."""
        tally = LabelTally(self._labeller.labels, self._labeller.kind == "scale", KNOWN if known else None, None)
        for row, weights in self.weights.items():
            cells = {KNOWN: known.get(row)}
            tally.add(self._labeller.note(self._labeller.verdict(weights, cells), weights, cells, ""))
        return tally.summary()

    def warnings(self) -> Iterator[str]:
        if failures := self.failures:
            yield f"The model failed on {len(failures):,} of its rows. The first cause: {failures[0].detail}"

    def _cell(self, cells: Cells) -> Cell:
        prompt = self._prompts.make(cells)
        return Cell(self._model, prompt.request | {"seed": seed_of(self._seed, prompt.shown)})


def _weights_in(answer: Answer) -> Weights | Rejection:
    if answer.error or not isinstance(answer.outcome, DecisionOutcome):
        return failure_of(answer)
    return answer.outcome.label_logprobs[0]
