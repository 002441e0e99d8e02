"""Label weights the slow and obvious way: every spelling by itself, from a reference model's logits."""

import numpy as np


def reference_weights(logits_of, encode, prompt_ids, labels, raw):
    """`logits_of` takes token ids and gives a row for each."""

    def probability(token_ids):
        logits = logits_of(prompt_ids + list(token_ids[:-1]))[len(prompt_ids) - 1 :].astype(np.float64)
        shares = np.exp(logits - logits.max(1, keepdims=True))
        return np.prod((shares / shares.sum(1, keepdims=True))[range(len(token_ids)), token_ids])

    def spellings(label):
        cases = {label[0].lower() + label[1:], label[0].upper() + label[1:]} - (set(labels) - {label})
        return {tuple(encode(space + text)) for text in cases for space in ["", " "][: 1 + raw]}

    left = {}
    for spelling in sorted(set().union(*map(spellings, labels)), key=len, reverse=True):
        left[spelling] = probability(spelling) - sum(
            p for longer, p in left.items() if longer[: len(spelling)] == spelling
        )
    return np.array([sum(left[spelling] for spelling in spellings(label)) for label in labels])


def asking(labels, **request):
    return {"questions": [{"labels": list(labels)}], **request}


def weights_of(outcome, question=0):
    return np.exp(outcome.choices[question].label_logprobs)
