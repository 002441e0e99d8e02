"""The cost of `--near-duplicates` on answers that share 70% of their words.

python -m benchmarks.datasets.near_duplicates
"""

import sys
import time

from promptmill.pipeline.minhash import NearDuplicates
from tests.pipeline.test_minhash import add_if_new, alike_texts

MOST_GROWTH = 2  # of the time for each answer, from the fewest answers to the most


def main():
    costs_us = []
    for count in (2000, 4000, 8000, 16000):
        texts, index = alike_texts(count), NearDuplicates(0.8)
        started = time.process_time()
        verdicts = [add_if_new(index, text) for text in texts]
        costs_us.append((time.process_time() - started) / count * 1e6)
        missed = sum(verdicts[9::10])
        print(f"{count:6} answers: {costs_us[-1]:.0f} CPU microseconds each; {missed} of {count // 10} edits missed")
    sys.exit(costs_us[-1] > MOST_GROWTH * costs_us[0])


if __name__ == "__main__":
    main()
