"""How soon the console's review shows the next row of a large table, while its learner is fitted in the background."""

import random
import statistics
import string
import time
from contextlib import closing

import click

from benchmarks.service.common import conclude, workspace
from promptmill.core.encoder_requests import DEFAULT_ENCODER
from tests.api.reviewing import as_csv, start_review
from tests.harness.browser import chromium
from tests.harness.service import Service
from tests.harness.waiting import wait_until

MOST_MS = 100
LABELS = 20
SHOWN_TEXT = ".review-row .text"

# The milliseconds from a press to the frame that has the next row, and to the service's word that it is stored.
PRESSED = """async ([selector, label]) => {
  const text = () => document.querySelector(selector)?.textContent;
  const frame = () => new Promise(requestAnimationFrame);
  const [before, began] = [text(), performance.now()];
  document.querySelector(`[data-label=${label}]`).click();
  do await frame(); while (!text() || text() === before);
  const shownMs = performance.now() - began;
  while (Object.keys(localStorage).length) await frame();
  return [shownMs, performance.now() - began];
}"""


def table(rows):
    """Each text's label, which has words of its own."""
    chance = random.Random(0)
    words = ["".join(chance.choices(string.ascii_lowercase, k=3)) for _ in range(30 * LABELS)]
    numbers = (chance.randrange(LABELS) for _ in range(rows))
    return {" ".join(chance.choices(words[n::LABELS], k=5) + chance.choices(words, k=3)): f"topic{n}" for n in numbers}


@click.command(help=__doc__)
@click.option("--rows", default=100_000)
@click.option("--answers", default=80)
@click.option("--pause", "pause_s", default=1.0, help="Seconds that the person takes for a row.")
@click.option("--encoder", default=DEFAULT_ENCODER)
def main(rows, answers, pause_s, encoder):
    labels, samples = table(rows), []
    with (
        workspace() as (folder, _),
        chromium() as browser,
        closing(Service(folder, model=encoder, threads=2)) as service,
    ):
        page, began = browser.new_page(), time.monotonic()
        path = start_review(service, as_csv(labels), labels=sorted({*labels.values()}))
        page.goto(f"{service.url}/#{path.removeprefix('/v1')}")
        page.wait_for_selector(SHOWN_TEXT, timeout=300_000)
        print(f"The first of {len(labels):,} rows came after {time.monotonic() - began:.1f} s.")
        for _ in range(answers):
            time.sleep(pause_s)
            samples.append(page.evaluate(PRESSED, [SHOWN_TEXT, labels[page.inner_text(SHOWN_TEXT)]]))
        review = wait_until(lambda: (own := service.get(path))["figures"] and own, "the figures")
    shown_ms, stored_ms = zip(*samples, strict=True)
    for name, times_ms in (("next row shown", shown_ms), ("answer stored", stored_ms)):
        print(f"{name:16} median {statistics.median(times_ms):5.0f} ms, slowest {max(times_ms):5.0f} ms")
    conclude(
        {
            f"every next row within {MOST_MS} ms": max(shown_ms) <= MOST_MS,
            "every answer stored": review["answers"] == answers,
        }
    )


if __name__ == "__main__":
    main()
