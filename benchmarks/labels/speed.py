"""Decisions against the other ways to get a label from the same service, taking turns.

python -m benchmarks.labels.speed
"""

import json
import random
import statistics
from itertools import product

import click

from benchmarks.service.common import conclude, elapsed_ms, running_service
from promptmill.cli.bench.workloads import PLACES, READERS, SYSTEM, TOPICS
from promptmill.core.engine_settings import EngineSettings
from tests.harness.client import checked
from tests.harness.service import SMOL_MODEL

THINGS = ("card", "transfer", "refund", "cash withdrawal", "top up", "direct debit", "exchange rate")
THINGS += ("virtual card", "identity check", "passcode", "account statement")
TROUBLES = ("not working", "is pending", "was declined", "fee charged", "not recognised", "limit", "needs changing")
INTENTS = [f"{thing} {trouble}" for thing, trouble in product(THINGS, TROUBLES)]
SENTENCE_TOKENS = 14.3


def text(chance, sentences):
    """It begins unlike any other, so that no measurement finds an earlier one's pages."""
    wishes = (
        f"Explain {chance.choice(TOPICS)} to {chance.choice(READERS)}, with an example from a {chance.choice(PLACES)}."
        for _ in range(sentences)
    )
    return f"{chance.getrandbits(24)}. {' '.join(wishes)}"


def working_s(service, batch_id):
    assert not service.batch_result(batch_id, timeout_s=600)["request_counts"]["failed"]
    return service.get(f"/v1/batches/{batch_id}/manifest")["timings"]["generating_s"]


def rows_per_s(service, prompts, **dataset):
    content = "".join(json.dumps({"prompt": prompt}) + "\n" for prompt in prompts)
    upload = service.http.post("/v1/files", data={"purpose": "batch"}, files={"file": ("rows.jsonl", content)})
    batch = service.post("/v1/batches", input_file_id=checked(upload).json()["id"], dataset=dataset)
    return len(prompts) / working_s(service, batch["id"])


def one_token(service, chance, rows):
    def speed(**dataset):
        prompts = [f"{text(chance, 4)} Is this about science? Answer yes or no." for _ in range(rows)]
        return rows_per_s(service, prompts, system=SYSTEM, **dataset)

    return speed(labels=["yes", "no"]), speed(max_tokens=1, temperature=0)


def many_labels(service, chance, rows, instruction):
    """`echo` scores one spelling of each label, and a decision two."""
    decided = rows_per_s(service, [instruction + text(chance, 1) for _ in range(rows)], labels=INTENTS)
    system = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"  # the chat template's own
    turns = (("system", system), ("user", instruction + text(chance, 1)))
    prompt = (
        "".join(f"<|im_start|>{role}\n{content}<|im_end|>\n" for role, content in turns) + "<|im_start|>assistant\n"
    )
    echoes = [{"prompt": prompt + intent, "echo": True, "logprobs": 0, "max_tokens": 0} for intent in INTENTS]
    return decided, 1 / working_s(service, service.submit_batch(echoes))


def questions_ms(service, chance, count):
    questions = [{"type": "predicate", "instructions": f"Does the text mention {topic}?"} for topic in TOPICS[:count]]
    body = {"input": text(chance, round(500 / SENTENCE_TOKENS)), "questions": questions}
    return elapsed_ms(lambda: service.post("/v1/decisions", **body))


def compare(name, unit, rounds):
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    ratios = sorted(own / other for own, other in rounds)
    ratio = statistics.median(ratios)
    click.echo(
        f"{name}: {ours:.3g} against {theirs:.3g} {unit}, {ratio:.2f} times ({ratios[0]:.2f} to {ratios[-1]:.2f})"
    )
    return ratio


@click.command()
@click.option("--rows", default=64, help="In each turn with labels of one token.")
@click.option("--rounds", default=9)
@click.option("--threads", type=int)
def main(rows, rounds, threads):
    chance, defaults = random.Random(0), EngineSettings()
    settings = {
        "model": SMOL_MODEL,
        "threads": threads,
        "kv_memory": int(defaults.kv_memory),
        "cache_dir": defaults.cache_dir,
    }
    with running_service("sqlite", **settings) as service:
        one_token(service, chance, rows)  # a new worker is slower while it first touches its memory
        single = compare(
            "One token, and max_tokens 1", "rows/s", [one_token(service, chance, rows) for _ in range(rounds)]
        )
        listed = f"Options: {', '.join(INTENTS)}\nReply with one option only. What is this about? "
        many = compare(
            "77 labels that the prompt lists, and echo", "rows/s", [many_labels(service, chance, rows // 4, listed)]
        )
        bare = [many_labels(service, chance, rows // 4, "What is this about? ")]
        compare("77 labels after a bare prompt, and echo", "rows/s", bare)
        timed = [(questions_ms(service, chance, 10), questions_ms(service, chance, 1)) for _ in range(rounds)]
        several = compare("Ten questions, and one", "ms", timed)
    conclude(
        {
            "labels of one token are as fast as max_tokens 1": single >= 1,
            "77 labels are 10 times as fast as echo": many >= 10,
            "ten questions cost less than twice one": several < 2,
        }
    )


if __name__ == "__main__":
    main()
