"""The shares of right answers that the ready `qa` recipe keeps, and of wrong ones that it rejects.

python -m benchmarks.labels.judge FILE [--skip N] [--rows N] [--model NAME | --server URL] [-o ROWS.jsonl]

Each line of FILE is a JSON object with a `passage`, a `question`, an `answer`, and `right`, which is "yes" or "no".
The rows go through the recipe's own judging steps. It exits with 1 if either share is under 80%.
"""

import json
from pathlib import Path

import click

import promptmill
from benchmarks.service.common import conclude
from promptmill.pipeline.document import ready_recipes, recipe_from_text

TARGET = 0.8
SHOWN = ("passage", "question", "answer")


def judging_recipe():
    """From the step that answers again to the last `keep`."""
    (text,) = (ready["text"] for ready in ready_recipes() if ready["name"] == "qa")
    recipe = recipe_from_text(text, "qa").data
    steps = recipe["steps"]
    (first,) = (at for at, step in enumerate(steps) if step.get("generate", {}).get("into") == "key")
    last = max(at for at, step in enumerate(steps) if "keep" in step)
    return {"model": recipe["model"], "steps": steps[first : last + 1]}


@click.command(help=__doc__)
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--skip", default=0, help="Rows to leave out at the start, such as those that a prompt was tuned on.")
@click.option("--rows", "most", type=int, help="The most rows to judge.")
@click.option("--model", help="Default: the recipe's.")
@click.option("--server", help="A running service that has the model.")
@click.option("-o", "output", type=click.File("w", encoding="utf-8"), help="Gets the rows that were judged wrongly.")
def main(file, skip, most, model, server, output):
    rows = [json.loads(line) for line in file.read_text("utf-8").split("\n") if line.strip()][skip:][:most]
    if {row["right"] for row in rows} != {"yes", "no"}:
        raise click.UsageError('`right` must be "yes" in some of those rows, and "no" in the others')
    recipe = judging_recipe() | ({"model": model} if model else {})
    shown = [{name: row[name] for name in SHOWN} | {"number": number} for number, row in enumerate(rows)]
    try:
        with promptmill.connect(server) if server else promptmill.start(recipe["model"]) as mill:
            kept = {row["number"] for row in mill.run(recipe, shown)}
    except promptmill.PromptmillError as error:
        raise click.ClickException(str(error)) from None
    hits = {"yes": [], "no": []}
    for number, row in enumerate(rows):
        hits[row["right"]].append(is_hit := (number in kept) == (row["right"] == "yes"))
        if output and not is_hit:
            print(json.dumps(row, ensure_ascii=False), file=output)
    for name, own in zip(("Right answers kept", "Wrong answers rejected"), hits.values(), strict=True):
        print(f"{name}: {sum(own)} of {len(own)}, {sum(own) / len(own):.0%}")
    conclude({f"{TARGET:.0%} on both": all(sum(own) / len(own) >= TARGET for own in hits.values())})


if __name__ == "__main__":
    main()
