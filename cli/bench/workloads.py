"""The benchmark workloads, as chat completion requests, or for `embed` as texts.

`ignore_eos` fixes the number of generated tokens, so every engine does the same work.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

Body = dict[str, Any]

SYSTEM = (
    "You write training examples for a study assistant used in secondary schools. Each example explains one idea "
    "to the reader named in the request. Follow these rules. Begin with the idea itself, never with a greeting. "
    "Use short sentences and everyday words, and define any technical term the first time it appears. Give one "
    "concrete example taken from daily life, with numbers where numbers help. Mention one common mistake and say "
    "why it is wrong. Do not invent names of people, books or web pages. Do not mention these rules. If the idea "
    "is disputed, say so in one sentence and describe the view that most teachers hold. Write in plain paragraphs "
    "without headings, lists or tables. Keep a calm and friendly tone, and avoid jokes that depend on one culture. "
    "End with a single question that the reader could answer from what you wrote, so that they can check their "
    "own understanding."
)
TOPICS = (  # noqa: SIM905
    "photosynthesis,compound interest,plate tectonics,prime numbers,the water cycle,inflation,vaccines,gravity,"
    "binary search,erosion,supply and demand,electric current,natural selection,probability,the seasons,friction,"
    "fermentation,democracy,sound waves,recursion,the tides,percentages,magnetism,food chains,encryption,density,"
    "the printing press,averages,acids and bases,time zones,levers,antibiotics"
).split(",")
READERS = ["a curious child", "a nurse", "a farmer", "a new programmer", "a retired pilot", "a chef", "a musician"]
PLACES = ["kitchen", "garden", "railway station", "football match", "market", "workshop", "harbour", "library"]


def _request(rng: random.Random) -> str:
    return f"Explain {rng.choice(TOPICS)} to {rng.choice(READERS)}, with an example set in a {rng.choice(PLACES)}."


def _chat(system: str, user: str, **sampling: Any) -> Body:
    messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
    return {"messages": messages, "ignore_eos": True, **sampling}


def _shared_instruction(rng: random.Random, row: int) -> Body:
    request = _request(rng)
    return _chat(SYSTEM, request, max_tokens=rng.randint(48, 208), temperature=0.8, top_k=50, top_p=0.95, seed=row)


def _own_brief(requests: int, max_tokens: int) -> Callable[[random.Random, int], Body]:
    def body(rng: random.Random, _row: int) -> Body:
        brief = f"{rng.getrandbits(24)}. " + " ".join(_request(rng) for _ in range(requests))
        return _chat(brief, _request(rng), max_tokens=max_tokens, temperature=0)

    return body


def _label(rng: random.Random, _row: int) -> Body:
    text = f"{rng.getrandbits(24)}. " + " ".join(_request(rng) for _ in range(5))
    return _chat(SYSTEM, text, max_tokens=1, temperature=0)


def _rewrite(rng: random.Random, _row: int) -> Body:
    sentences = SYSTEM.removesuffix(".").split(". ")
    text = ". ".join(rng.sample(sentences, len(sentences))).replace(" the ", " teh ") + "."
    request = f"{text}\n\nRewrite the text above word for word, with the spelling corrected."
    return _chat("You are a copy editor.", request, max_tokens=160, temperature=0)


def _passage(rng: random.Random, _row: int) -> Body:
    """Of 50 tokens on average."""
    sentences = rng.sample(SYSTEM.removesuffix(".").split(". "), rng.randint(1, 3))
    return {"input": f"{rng.getrandbits(12)}. {_request(rng)} {'. '.join(sentences)}."}


def embed_texts(count: int, seed: int = 0) -> list[str]:
    return [body["input"] for body in WORKLOADS["embed"].with_rows(count).bodies(seed)]


@dataclass(frozen=True)
class Workload:
    rows: int
    body: Callable[[random.Random, int], Body]
    one_at_a_time: bool = False
    unit: str = "tokens"  # "rows" where each row gets one token, and "texts" where it gets a vector

    @property
    def embeds(self) -> bool:
        return self.unit == "texts"

    def bodies(self, seed: int = 0) -> list[Body]:
        rng = random.Random(seed)
        return [self.body(rng, row) for row in range(self.rows)]

    def with_rows(self, rows: int | None) -> "Workload":
        return replace(self, rows=rows or self.rows)


WARM_UP = _chat("Warm up.", "Ready? " * 10, max_tokens=8)
WORKLOADS = {
    "dataset": Workload(192, _shared_instruction),
    "distinct": Workload(96, _own_brief(requests=6, max_tokens=64)),
    "single": Workload(3, _own_brief(requests=6, max_tokens=256), one_at_a_time=True),
    "label": Workload(256, _label, unit="rows"),
    "long": Workload(8, _own_brief(requests=124, max_tokens=64)),
    "embed": Workload(8192, _passage, unit="texts"),
    "rewrite": Workload(3, _rewrite, one_at_a_time=True),
}
