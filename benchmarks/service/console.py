"""How soon the console's batch view answers with 10,000 ended rows, then with a million, while more arrive."""

import statistics
from contextlib import closing

import click
from sqlalchemy import case, func, insert, literal, select, true, update

from benchmarks.service.common import conclude, workspace
from promptmill.ledger.database import Database
from promptmill.ledger.tables import batches, jobs
from tests.harness.browser import chromium
from tests.harness.service import Service

REAL_ROWS = 200
FEW_ROWS = 10_000
WAITING_ROWS = 20_000
REPEATS = 7
MOST_GROWTH = 1.5
GOOD_ROW = {"prompt": "Explain the tides to a child. " * 4, "max_tokens": 100, "ignore_eos": True}
BAD_ROW = {"prompt": "Too long. " * 210}

# Both give the milliseconds, on the page's clock, up to the frame that shows the result.
SHOWN = """async (selector) => {
  while (!document.querySelector(selector)) await new Promise(requestAnimationFrame);
  return performance.now();
}"""
PRESSED = """async (selector) => {
  const firstRow = () => document.querySelector("[data-row]")?.dataset.row;
  const [before, began] = [firstRow(), performance.now()];
  document.querySelector(selector).click();
  while (firstRow() === before) await new Promise(requestAnimationFrame);
  return performance.now() - began;
}"""
PRESSES = {
    "older page": "[data-turn=Next]",
    "oldest page": "[data-turn=Last]",
    "filter by status": "[data-filter='status=failed']",
    "all rows again": "[data-filter='']",
    "filter by cause": ".cause button",
}


def multiply(database, batch_id, ended_rows):
    """Copies the batch's real rows in SQL, as generating a million would take hours, and adds some to run."""
    ended_copies = ended_rows // REAL_ROWS
    copies = select(literal(1).label("copy")).cte(recursive=True)
    copies = copies.union_all(
        select(copies.c.copy + 1).where(copies.c.copy + 1 < ended_copies + WAITING_ROWS // REAL_ROWS)
    )
    has_ended, offset = copies.c.copy < ended_copies, copies.c.copy * REAL_ROWS
    values = {column.name: column for column in jobs.c if column.name != "number"}
    values |= {"row_index": jobs.c.row_index + offset, "finish_seq": jobs.c.finish_seq + offset}
    for name in ("finished_at", "finish_seq", "outcome", "timings", "error", "error_code"):
        values[name] = case((has_ended, values[name]))
    values["id"] = func.printf("%s_%d", jobs.c.id, copies.c.copy)
    values["state"] = case((has_ended, jobs.c.state), else_="pending")
    real = (jobs.c.batch_id == batch_id, jobs.c.row_index < REAL_ROWS)
    rows = select(*values.values()).select_from(copies.join(jobs, true())).where(*real)
    counts = {
        name: batches.c[name] * ended_copies for name in ("finish_seq", "completed", "failed", "completion_tokens")
    }
    total = ended_rows + WAITING_ROWS
    with database.write() as connection:
        connection.execute(insert(jobs).from_select(list(values), rows))
        connection.execute(update(batches).values(status="in_progress", total=total, file_rows=total, **counts))


def measure(browser, url):
    samples = []
    for _ in range(REPEATS):
        with browser.new_page() as page:  # with an empty cache
            page.goto(url, wait_until="commit")
            sample = {"open, to rows": page.evaluate(SHOWN, "[data-row]")}
            sample["open, to histograms"] = page.evaluate(SHOWN, ".histogram")
            page.click("[data-live]")  # or an arriving row would pass for the answer to a press
            samples.append(sample | {name: page.evaluate(PRESSED, button) for name, button in PRESSES.items()})
    return {name: statistics.median(sample[name] for sample in samples) for name in samples[0]}


def times_ms(browser, ended_rows):
    with workspace() as (folder, model):
        settings = {"model": model, "cache_dir": folder / "cache", "max_batch": 8}
        with closing(Service(folder, **settings)) as service:
            batch_id = service.submit_batch(BAD_ROW if index % 50 == 25 else GOOD_ROW for index in range(REAL_ROWS))
            service.batch_result(batch_id)
        with closing(Database(service.settings.database_location)) as database:
            multiply(database, batch_id, ended_rows)
        with closing(Service(folder, **settings)) as service:
            found = measure(browser, f"{service.url}/#/batches/{batch_id}")
            batch = service.batch(batch_id)
    counts = batch["request_counts"]
    assert batch["status"] == "in_progress" and counts["completed"] + counts["failed"] > ended_rows, batch
    return found


@click.command(help=__doc__)
@click.option("--rows", default=1_000_000)
def main(rows):
    with chromium() as browser:
        few, many = times_ms(browser, FEW_ROWS), times_ms(browser, rows)
    print(f"{'median ms':24}{FEW_ROWS:>12,}{rows:>12,}")
    for name in few:
        print(f"{name:24}{few[name]:12.0f}{many[name]:12.0f}")
    conclude({f"flat: {name}": many[name] <= MOST_GROWTH * few[name] for name in few})


if __name__ == "__main__":
    main()
