"""Saves what sentence-transformers gives for texts or pairs. It runs in the venv of install_encoder_peers.sh.

encoder_reference.py MODEL {embed,classify,score} OUT.npy < texts.json
"""

import json
import sys

import numpy as np
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from transformers import pipeline


def main() -> None:
    model, task, out = sys.argv[1:]
    texts, options = json.load(sys.stdin), {"model_kwargs": {"dtype": torch.float32}}
    if task == "embed":
        results = SentenceTransformer(model, **options).encode(texts, batch_size=4)
    elif task == "score":
        results = CrossEncoder(model, **options).predict(texts, batch_size=4)[:, None]
    else:  # it has no classifier of single texts
        classify = pipeline("text-classification", model, top_k=None, truncation=True)
        order = classify.model.config.label2id
        results = [
            [label["score"] for label in sorted(row, key=lambda own: order[own["label"]])] for row in classify(texts)
        ]
    np.save(out, np.array(results, np.float32))


if __name__ == "__main__":
    main()
