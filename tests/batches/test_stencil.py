import json
import random

import pytest

from promptmill.batches import stencil
from promptmill.batches.export import Export
from promptmill.core.records import NewJob, job_error
from promptmill.ledger import batches, transitions
from promptmill.pipeline.planning import InputSummary
from promptmill.wire.batch_lines import output_line
from tests.harness.ledger import REQUEST, VARIANT, add_batch, claim, completion, row_ids, write


@pytest.mark.parametrize("state", ["cancelled", "failed"])
def test_rows_that_ended_alike_get_the_lines_that_each_would(database, monkeypatch, state):
    monkeypatch.setattr(stencil, "STRETCH_ROWS", 5)
    chance, batch_id = random.Random(0), add_batch(database, 0)
    texts = ["".join(chance.choices(["{0}", "}", '"', "é", "\n", "\\"], k=3)) for _ in range(33)]
    fields = [chance.choice([None, {}, {text: [text, {}], "n": 1.5}]) for text in texts]
    fields[7], fields[12] = None, {"large": "a" * 5000}
    new = [NewJob(index, REQUEST, text, fields[index]) for index, text in enumerate(texts)]
    new[21] = new[21]._replace(error=job_error("Another.", "another"))
    write(database, transitions.add_rows, batch_id, VARIANT.model, new)
    write(database, transitions.finish, [completion(job) for job in claim(database, row_ids(database, batch_id)[7:8])])
    write(database, transitions.end_rows, batch_id, state, job_error("No {1}.", "stopped"), running=True, limit=100)
    export = Export(database, write(database, batches.find, batch_id), InputSummary("", ""), {})

    for lines_of in (export.kept_lines, export.rejected_lines, lambda row: [output_line("/v1/completions", row)]):
        written = list(export.result_file(lines_of))
        assert sum(isinstance(part, str) for part in written) == 4  # the other three each have an odd row
        lines = [map(json.loads, part.splitlines()) if isinstance(part, str) else [part] for part in written]
        assert [line for part in lines for line in part] == [line for row in export.rows() for line in lines_of(row)]
