"""What the summary and the dry run say of a learner."""

from collections.abc import Iterator

from promptmill.client.connection import Object
from promptmill.client.reporting import counted, duration

_SHOWN_DOUBTS = 5
_WIDEST_TO_CHART = 0.15  # with a wider margin, growth is mostly noise
_DECIDERS = {"known": "known answers", "model": "the model", "learner": "the learner"}


def learning_lines(found: Object) -> Iterator[str]:
    """The accuracy by label is left to the caller."""
    if not (figures := found["figures"]):
        return
    by = found["decided_by"]
    yield "Decided by " + ", ".join(f"{name}: {by[own]:,}" for own, name in _DECIDERS.items() if own in by) + "."
    answers = [
        counted(figures[f"{by}_answers"], f"{by} answer") for by in ("known", "model") if figures[f"{by}_answers"]
    ]
    yield f"The learner{' in the file' * found['is_from_file']} was taught by {' and '.join(answers)}."
    where = "" if found["is_measured_here"] else " of the table that it was made from"
    for name, title in (("accuracy", "Its accuracy"), ("agreement", "Its agreement with the model")):
        if own := figures[name]:
            yield f"{title}, on {counted(own['rows'], 'held-out row')}{where}: {_share(own)} (95% margin)."
    if len(figures["growth"]) > 1 and figures["growth"][-1]["margin"] < _WIDEST_TO_CHART:
        yield (
            "By answers: "
            + ", ".join(f"{own['accuracy']:.0%} from {own['answers']:,}" for own in figures["growth"])
            + "."
        )
    if gold := (found["model"] or {}).get("gold"):
        own = gold["calibrated"] or gold["plain"]
        yield f"The model's own accuracy, on {counted(gold['known_rows'], 'known row')}: {_share(own)}."
    if own := found["certificate"]:
        yield (
            f"Certified, 19 times in 20: at least {own['agreement']:.1%} of the labels agree with the model's,"
            f" by a sample of {counted(own['sample_rows'], 'row')}."
        )
    if doubted := figures["doubted"]:
        yield "Known answers that the learner doubts" + ("; the manifest has more:" if doubted[_SHOWN_DOUBTS:] else ":")
        for own in doubted[:_SHOWN_DOUBTS]:
            yield f"  {own['place']}: {own['known']}, but {own['likelier']} is {own['confidence']:.0%} likely"


def both_ways_lines(found: Object) -> Iterator[str]:
    flags = "" if found["is_asked_for"] else f" with --learn {found['text']}"
    asked = f" and {counted(found['asked_rows'], 'answer')} of the model" * bool(found["asked_rows"])
    yield f"Learning{flags}: about {duration(found['seconds'])} for {counted(found['rows'], 'vector')}{asked}."
    if found["has_certificate"]:
        yield "The model also takes the rows that the learner is unsure of, which only the run can count."
    if found["is_asked_for"] and found["asking_s"]:
        yield f"Asking the model about every row: up to {duration(found['asking_s'])}."


def _share(own: Object) -> str:
    distance = own["mean_absolute_error"]
    return f"{own['accuracy']:.1%} ± {own['margin']:.1%}" + (
        "" if distance is None else f", score off by {distance:.2f}"
    )
