"""Reading 1,000 full pages of PDF as `run` does, with an empty cache and again with a full one.

python -m benchmarks.datasets.documents [FOLDER]

With a folder, it reads those documents instead.
"""

import json
import os
import random
import sys
import tempfile
import textwrap
import time
from pathlib import Path

from promptmill.client.inputs.folder import pack_documents
from promptmill.client.reporting import Reporter
from tests.harness.documents import pdf, table, text

FILES, PAGES_EACH = 20, 50
MOST_MS_A_PAGE = 60


def page(rng, number):
    """A running head, a heading, two columns of 40 lines, a table and a page number."""

    def words(count):
        return ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 9))) for _ in range(count)]

    def column(left):
        prose = " ".join(f"{' '.join(words(12)).capitalize()}." for _ in range(30))
        return text("\n".join(textwrap.wrap(prose, 50)[:40]), 110, left)

    parts = [text("Annual report", 40), text(" ".join(words(3)).title(), 85, size=16), column(60), column(330)]
    return "".join([*parts, table([words(3) for _ in range(5)], 630), text(str(number), 760, 300)])


def main():
    with tempfile.TemporaryDirectory() as name:
        os.environ["PROMPTMILL_CACHE_DIR"] = name
        rows, rng = Path(name, "rows.jsonl"), random.Random(0)
        folder = Path(sys.argv[1]) if sys.argv[1:] else Path(name, "made")
        if not sys.argv[1:]:
            folder.mkdir()
            for file in range(FILES):
                (folder / f"{file}.pdf").write_bytes(pdf(*(page(rng, n + 1) for n in range(PAGES_EACH))))
        seconds = []
        for _ in range(2):
            started = time.perf_counter()
            pack_documents(folder, rows, None, False, Reporter(print, print))
            seconds.append(time.perf_counter() - started)
        texts = [json.loads(line)["text"] for line in rows.read_bytes().splitlines()]
    pages = sum(found.count("\f") + 1 for found in texts)
    print(f"{pages:,} pages with {sum(len(found.split()) for found in texts):,} words in {len(texts)} files")
    print(
        f"Converted in {seconds[0]:.1f} s ({os.times().children_user:.1f} CPU s); from the cache in {seconds[1]:.2f} s"
    )
    sys.exit(1000 * seconds[0] / pages > MOST_MS_A_PAGE)


if __name__ == "__main__":
    main()
