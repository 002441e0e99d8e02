"""What the summary and the dry run say of labels."""

from collections import Counter
from collections.abc import Iterator

from promptmill.cli.reports.learning import learning_lines
from promptmill.client.connection import Object
from promptmill.client.reporting import counted

_SHOWN_LABELS = 20
_SHOWN_CONFUSIONS = 3
_SHOWN_LINES = 10
_LABEL_CHARS = 40


def label_lines(report: Object) -> Iterator[str]:
    counts = Counter[str](report["counts"]).most_common()
    if not any(rows for _, rows in counts):
        yield from (f"Warning: {warning}" for warning in report["warnings"] if "learning" in report)
        return
    shown, others = counts[:_SHOWN_LABELS], counts[_SHOWN_LABELS:]
    rest = f", and {sum(rows for _, rows in others):,} for the other {len(others):,} (see the manifest)" * bool(others)
    gap = ": " if any(label[-1].isdigit() for label, _ in shown) else " "
    yield "Rows by label: " + ", ".join(f"{_short(label)}{gap}{rows:,}" for label, rows in shown) + f"{rest}."
    if "learning" in report:
        yield from learning_lines(report["learning"])
        yield from _by_label_lines(report["gold"]) if report["gold"] else ()
    elif report["calibration"]:
        yield "Calibrated " + ("on the known rows." if report["calibration"] == "gold" else "by each label's mean.")
    if (gold := report["gold"]) and "learning" not in report:
        if gold["known_rows"]:
            yield from _accuracy_lines(gold)
        yield from _unmatched_lines(gold)
    for warning in report["warnings"]:
        yield f"Warning: {warning}"


def trial_lines(reports: Object | None) -> Iterator[str]:
    for step, report in (reports or {}).items():
        moved = "" if report["threshold"] is None else f" Its own {report['threshold']:.3g} now counts as 0.5."
        tests = counted(len(report["scores"]), "test")
        yield f"{step}: the judge's accuracy on its {tests} is {report['accuracy']:.0%}.{moved}"


def _accuracy_lines(gold: Object) -> Iterator[str]:
    yield "A known answer wins. The model's own is kept as its guess, which is what is measured."
    yield f"Accuracy on {counted(gold['known_rows'], 'known row')}, with its 95% margin:"
    if gold["calibrated"]:
        yield f"  calibrated:   {_accuracy(gold['calibrated'])} (cross-validated)"
    yield f"  uncalibrated: {_accuracy(gold['plain'])}"
    yield f"  baseline:     {gold['baseline']['accuracy']:.1%}, by always answering {_short(gold['baseline']['label'])}"
    yield from _by_label_lines(gold)


def _by_label_lines(gold: Object) -> Iterator[str]:
    known = [(label, own) for label, own in gold["by_label"].items() if own["known_rows"] or own["precision"] == 0]
    if len(known) > _SHOWN_LABELS:
        yield f"The {_SHOWN_LABELS} labels with the lowest recall; the manifest has all:"
        known = sorted(known, key=lambda entry: (not entry[1]["known_rows"], entry[1]["recall"] or 0))[:_SHOWN_LABELS]
    width = max(len("label"), *(len(_short(label)) for label, _ in known))
    yield f"  {'label':<{width}}  {'known':>7}  precision  recall"
    for label, own in known:
        precision, recall = ("-" if own[name] is None else f"{own[name]:.0%}" for name in ("precision", "recall"))
        yield f"  {_short(label):<{width}}  {own['known_rows']:>7,}  {precision:>9}  {recall:>6}"
    if worst := gold["confusions"][:_SHOWN_CONFUSIONS]:
        pairs = (f"{_short(own['known'])} as {_short(own['given'])} ({own['rows']:,})" for own in worst)
        yield f"Worst confusions: {', '.join(pairs)}."


def _unmatched_lines(gold: Object) -> Iterator[str]:
    if rows := gold["unmatched_rows"]:
        yield f"Left out of the accuracy: {counted(rows, 'row')} whose `{gold['column']}` is none of the labels."
        yield from (f"  {line}" for line in gold["unmatched_lines"][:_SHOWN_LINES])
        if rows > _SHOWN_LINES:
            yield "  The manifest lists more."


def _accuracy(own: Object) -> str:
    distance = own["mean_absolute_error"]
    on_scale = "" if distance is None else f", score off by {distance:.2f} on average"
    return f"{own['accuracy']:.1%} ± {own['margin']:.1%}, calibration error {own['calibration_error']:.1%}{on_scale}"


def _short(label: str) -> str:
    return label if len(label) <= _LABEL_CHARS else f"{label[: _LABEL_CHARS - 3]}..."
