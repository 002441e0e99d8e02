import json
import random
from collections import Counter

from promptmill.pipeline import memory
from promptmill.pipeline.memory import Counts, Journal
from promptmill.pipeline.rows import Row, identity


def test_counts_hold_in_memory_in_their_file_and_after_a_kill(monkeypatch):
    monkeypatch.setattr(memory, "_RECENT_KEYS", 7)
    monkeypatch.setattr(memory, "_MARK_BYTES", 16)
    chance, blocks, seen = random.Random(0), [], Counter()
    for _ in range(4):
        counts = Counts(journal := Journal(blocks))
        for _ in range(150):
            digest = identity(chance.randrange(100))
            assert counts.earlier(Row({}), digest) == seen[digest]
            seen[digest] += 1
        blocks.append(json.dumps(journal.take(None)))
