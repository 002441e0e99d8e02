"""A table whose right labels are known, and a review of it."""

import csv
import io
import random

from tests.api.helpers import upload
from tests.harness.client import checked
from tests.harness.waiting import wait_until

WORDS = {"pets": "cat dog", "money": "card 123", "other": "the on sat"}


def table(rows, seed=0):
    """Each text's label."""
    chance, labels = random.Random(seed), {}
    while len(labels) < rows:
        label = chance.choice(list(WORDS))
        labels[" ".join(chance.choices(WORDS[label].split(), k=8))] = label
    return labels


def as_csv(texts):
    return "id,text\n" + "".join(f"{number},{text}\n" for number, text in enumerate(texts))


def start_review(service, content, **dataset):
    """Returns its path."""
    file_id = checked(upload(service, content, "tickets.csv")).json()["id"]
    dataset = {"learn": "text", "labels": list(WORDS)} | dataset
    return f"/v1/reviews/{service.post('/v1/reviews', input_file_id=file_id, dataset=dataset)['id']}"


def next_rows(service, path):
    return wait_until(lambda: service.get(path)["next_rows"], "the next rows")


def downloaded(service, path):
    text = checked(service.http.get(f"{path}/answers")).content.decode("utf-8-sig")
    return list(csv.DictReader(io.StringIO(text)))
