"""How many schemas are accepted, and how many of their answers are valid.

    python -m benchmarks.schemas.validity [--model NAME] [--answers 8] [SCHEMA.json ...]

By default the model is tiny and random. It does nothing right by itself, so it is the harsher test. Each answer is
checked with `jsonschema`, which the product does not use, and with the pydantic model if the schema came from one.
"""

import argparse
import json
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import jsonschema

from benchmarks.schemas.models import MODELS
from benchmarks.schemas.styles import STYLES
from promptmill.core.outcomes import RequestError
from tests.tiny_models import write_tiny_llama
from tests.worker.engine.driving import engine_for, generate, task

LEAST_ACCEPTED = 0.95
_SPARE_TOKENS = (4, 30, 120, 250)  # beyond the shortest answer, so that some answers are closed early and some are not


def cases():
    """Each schema by name, with its pydantic model if it has one."""
    made = {name: (model.model_json_schema(), model) for name, model in MODELS.items()}
    return made | {name: (schema, None) for name, schema in STYLES.items()}


def complaint(text, schema, model):
    checker = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    try:
        checker(schema, format_checker=checker.FORMAT_CHECKER).validate(json.loads(text))
        if model:
            model.model_validate_json(text)
    except (ValueError, jsonschema.ValidationError) as error:
        return " ".join(str(error).split())[:200]
    return None


def outcomes(engine, schema, answers):
    """Raises RequestError if the schema is refused."""
    request = {
        "prompt": "Give an example, as JSON.",
        "as_user_turn": True,
        "response_format": {"type": "json_schema", "json_schema": {"schema": schema}},
    }
    shortest = engine.prepare(task(0, **request)).sequences[0].answer.needed_tokens
    settings = [
        {"seed": seed, "max_tokens": shortest + _SPARE_TOKENS[seed % 4], "temperature": float(seed % 7 != 3)}
        for seed in range(answers)
    ]
    return generate(engine, [request | own for own in settings])


def measure(engine, chosen, answers):
    counts = Counter()
    for name, (schema, model) in chosen.items():
        started = time.process_time()
        try:
            found = outcomes(engine, schema, answers)
        except RequestError as error:
            print(f"refused  {name}: {error.message}")
            continue
        counts["accepted"] += 1
        for outcome in found:
            counts["answers"] += 1
            if isinstance(outcome, RequestError):
                counts["failed"] += 1
                print(f"failed   {name}: {outcome.message}")
            elif reason := complaint(outcome.choices[0].text, schema, model):
                counts["invalid"] += 1
                print(f"invalid  {name}: {outcome.choices[0].text[:200]!r}: {reason}")
            else:
                counts["closed early"] += outcome.choices[0].closed_early
        if (seconds := time.process_time() - started) > answers / 4:
            print(f"slow     {name}: {seconds:.1f} CPU seconds")
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="Schemas to try in place of the built-in ones.")
    parser.add_argument("--model")
    parser.add_argument("--answers", type=int, default=8)
    options = parser.parse_args()
    chosen = {str(path): (json.loads(path.read_text()), None) for path in options.files} or cases()
    with tempfile.TemporaryDirectory() as folder:
        counts = measure(engine_for(options.model or write_tiny_llama(folder)), chosen, options.answers)
    print(f"{counts['accepted']} of {len(chosen)} schemas accepted. Of {counts['answers']} answers, ", end="")
    print(", ".join(f"{counts[kind]} {kind}" for kind in ("invalid", "failed", "closed early")) + ".")
    sys.exit(counts["invalid"] > 0 or counts["accepted"] < LEAST_ACCEPTED * len(chosen))


if __name__ == "__main__":
    main()
