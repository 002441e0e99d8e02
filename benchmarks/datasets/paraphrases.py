"""What each threshold for duplicates by meaning takes for a repeat, on pairs that people have labelled.

python -m benchmarks.datasets.paraphrases FOLDER [--encoder NAME] [--pairs N]

FOLDER holds three public files:
  stsb-en-test.csv   STS Benchmark (Cer et al., 2017), from github.com/PhilipMay/stsb-multi-mt, data/
  msr-para-val.tsv   MRPC (Dolan and Brockett, 2005), from github.com/brmson/dataset-sts, data/para/msr/
  SICK_train.txt     SICK (Marelli et al., 2014), from the same, data/sts/sick2014/
"""

import csv
import re
from pathlib import Path

import click
import numpy as np

import promptmill
from promptmill.core.encoder_requests import DEFAULT_ENCODER
from promptmill.pipeline.vector_search import as_codes

THRESHOLDS = (0.8, 0.85, 0.9, 0.95)
NEGATION = re.compile(r"\b(no|not|nobody|none)\b|n't", re.IGNORECASE)


def table(path, **dialect):
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.reader(stream, **dialect))


def groups_of(folder):
    tabs = {"delimiter": "\t", "quoting": csv.QUOTE_NONE}
    sts = [(a, b, float(score)) for a, b, score in table(folder / "stsb-en-test.csv")]
    mrpc, sick = (table(folder / name, **tabs)[1:] for name in ("msr-para-val.tsv", "SICK_train.txt"))
    opposed = [(a, b) for _, a, b, _, judgment in sick if judgment == "CONTRADICTION"]
    return {
        "STS-B, equivalent (4 to 5)": [(a, b) for a, b, score in sts if score >= 4],
        "STS-B, an important detail differs (3 to under 4)": [(a, b) for a, b, score in sts if 3 <= score < 4],
        "STS-B, not equivalent (under 3)": [(a, b) for a, b, score in sts if score < 3],
        "MRPC, paraphrases": [row[3:] for row in mrpc if row[0] == "1"],
        "MRPC, the same news but no paraphrase": [row[3:] for row in mrpc if row[0] == "0"],
        "SICK, one negates the other": [
            (a, b) for a, b in opposed if bool(NEGATION.search(a)) != bool(NEGATION.search(b))
        ],
        "SICK, other contradictions": [
            (a, b) for a, b in opposed if bool(NEGATION.search(a)) == bool(NEGATION.search(b))
        ],
    }


def cosines(mill, pairs):
    rows = mill.embed([{"text": text} for pair in pairs for text in pair], "text")
    codes = as_codes([row["embedding"] for row in rows]).astype(float)
    units = codes / np.linalg.norm(codes, axis=1, keepdims=True)
    return (units[::2] * units[1::2]).sum(axis=1)


@click.command(help=__doc__)
@click.argument("folder", type=Path)
@click.option("--encoder", default=DEFAULT_ENCODER)
@click.option("--pairs", "most", default=1000, help="The most of each group.")
def main(folder, encoder, most):
    print("| Pairs | Count |", " | ".join(map(str, THRESHOLDS)), "|")
    with promptmill.start(encoder) as mill:
        for name, pairs in groups_of(folder).items():
            found = cosines(mill, pairs[:most])
            print(f"| {name} | {len(found)} |", " | ".join(f"{np.mean(found >= at):.1%}" for at in THRESHOLDS), "|")


if __name__ == "__main__":
    main()
