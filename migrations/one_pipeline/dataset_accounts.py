"""What 0.2.0 counted each time that a dataset's manifest was read, in the form in which a recipe's state holds it."""

from collections import Counter

from promptmill.migrations.one_pipeline.dataset_export import error_of
from promptmill.migrations.one_pipeline.storage import Job, Json
from promptmill.pipeline.labels.labeller import Labeller
from promptmill.pipeline.labels.tally import Labelled
from promptmill.pipeline.spec import NamedStep


class DatasetAccounts:
    def __init__(self, named: NamedStep, labeller: Labeller | None) -> None:
        self._name, self._labeller, self._report = named.name, labeller, named.step.report(None)
        self._choices = getattr(named.step, "choices", None)
        self.verdicts, self._numbers, self._failed = Counter[str](), Counter[str](), Counter[str]()
        self._flawed, self._written_flaws = Counter[str](), Counter[str]()
        self._errors: dict[str, Json] = {}

    def count(self, job: Job, reason: str | None, is_rejected: bool) -> None:
        self.verdicts[reason if reason and is_rejected else "accepted"] += 1
        usage = job.outcome.get("usage", {})
        self._numbers.update({name: usage.get(name, 0) for name in ("prompt_tokens", "completion_tokens")})
        if flaw := flaw_of(job):
            self._flawed[flaw] += 1
            self._written_flaws[flaw] += not is_rejected
        if error := error_of(job):
            first = {"code": error["code"], "rows": 0, "first": f"line {job.line}", "example": error["message"]}
            self._errors.setdefault(error["code"], first)["rows"] += 1
            self._failed[job.state] += not is_rejected
        elif self._report and not reason and (note := self._note(job)):
            self._report.add(note)

    def state(self, input_rows_done: int) -> Json:
        step: Json = {"name": self._name, "rows_in": input_rows_done, "rows_out": self.verdicts["accepted"]}
        step |= {"generated": self.verdicts.total(), "reused": 0}
        step |= {name: self._numbers[name] for name in ("prompt_tokens", "completion_tokens")}
        step["rejected"] = {reason: rows for reason, rows in self.verdicts.most_common() if reason != "accepted"}
        step |= {"failed": +self._failed, "remarks": +self._written_flaws}
        state = {"steps": [step], "flawed_rows": self._flawed, "written_flaws": +self._written_flaws}
        state["errors"] = sorted(self._errors.values(), key=lambda error: -error["rows"])
        if report := self._report:
            summary = report.summary() | {"counts": report.state()["sums"]["guesses"]}  # known answers did not win
            state |= {"reports": {self._name: summary}, "report_states": {self._name: report.state()}}
        return state

    def _note(self, job: Job) -> Labelled | None:
        if labeller := self._labeller:
            weights = job.choice["label_logprobs"]
            return labeller.note(labeller.verdict(weights, job.fields), weights, job.fields, f"line {job.line}")
        has_its_choices = job.request.get("choices") == self._choices
        return Labelled(job.choice["text"], job.choice.get("label_mass")) if has_its_choices else None


def flaw_of(job: Job) -> str | None:
    """Only an answer that reached its limit counted as flawed."""
    if job.state != "completed" or job.choice["finish_reason"] != "length":
        return None
    return "closed_early" if job.choice.get("closed_early") and job.verdict != "cut_off" else "cut_off"
