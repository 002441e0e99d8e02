import pickle
from collections import Counter

import numpy as np
import pytest
import safetensors.numpy
from threadpoolctl import threadpool_limits

from benchmarks.labels.honesty import CASES, World, one_run
from promptmill.core.outcomes import RequestError
from promptmill.files.records import InputError
from promptmill.files.writer import write_rows
from promptmill.pipeline.learning.certificate import allowed_disagreements, confidence_cut, sample_size
from promptmill.pipeline.learning.choosing import CANDIDATES, Pool
from promptmill.pipeline.learning.examples import Example, row_key
from promptmill.pipeline.learning.learner import fit, unit
from promptmill.pipeline.learning.learner_file import About, LearnerFile
from promptmill.pipeline.learning.review_file import read_known, review_row
from promptmill.pipeline.learning.study import are_unlike, study


def taught(world, rows, **fields):
    return [Example(world.keys[row], world.label_of(row), True, **fields) for row in rows], world.vectors[rows]


@pytest.fixture(scope="module")
def world():
    return World(0, [0.25] * 4, rows=2000)


def test_a_learner_depends_neither_on_threads_nor_on_the_order_of_answers_nor_on_other_rows(world):
    rows = list(range(120))
    with threadpool_limits(2):
        first = study(world.labels, *taught(world, rows))
    second = study(world.labels, *taught(world, rows[::-1]))
    assert first.figures == second.figures and (first.learner.weights == second.learner.weights).all()
    together = first.learner.scores(world.vectors)
    assert all((first.learner.scores(world.vectors[[row]]) == together[row]).all() for row in range(50))


def test_confidence_is_calibrated_even_if_the_encoder_puts_all_texts_close_together(world):
    close = unit(world.vectors + 3 * world.vectors[0])
    examples, _ = taught(world, list(range(300)))
    probabilities = study(world.labels, examples, close[:300]).learner.probabilities(close[300:])
    accuracy = (probabilities.argmax(axis=1) == world.answers[300:]).mean()
    assert accuracy > 0.75 and probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.05)


def test_copies_of_a_row_do_not_vouch_for_it(world):
    noise = np.random.default_rng(0).choice(["a", "b"], 80)
    examples = [Example(world.keys[row], noise[row], True) for row in range(80)] * 3
    accuracy = study(["a", "b"], examples, np.tile(world.vectors[:80], (3, 1))).figures["accuracy"]
    assert accuracy["rows"] == 80 and accuracy["accuracy"] < 0.65


def test_known_answers_outweigh_a_model_that_is_mostly_wrong(world):
    known, _ = taught(world, list(range(80)))
    wrong = [Example(world.keys[r], world.labels[world.answers[r] - 1], True, "model") for r in range(80, 400)]
    learner, figures = study(world.labels, known + wrong, world.vectors[:400])
    assert (learner.scores(world.vectors).argmax(axis=1) == world.answers).mean() > 0.7
    assert figures["agreement"]["accuracy"] < 0.2 < 0.6 < figures["accuracy"]["accuracy"]


def test_the_figures_name_what_is_wrong_with_the_answers():
    world = World(1, [0.5, 0.5], rows=100, noise=0.3)
    examples, vectors = taught(world, [*range(100), 0])
    other = next(label for label in world.labels if label != examples[0].label)
    examples[0], examples[100] = examples[0]._replace(place="line 2"), examples[0]._replace(label=other, place="line 9")
    examples[5] = examples[5]._replace(label="rare")
    chosen = [example._replace(measures=False) for example in examples]
    learner, figures = study([*world.labels, "rare", "unseen"], chosen, vectors)
    assert figures["accuracy"] is None and figures["growth"] == [] and not learner.probabilities(vectors)[:, 3].any()
    assert [(doubt["place"], doubt["known"]) for doubt in figures["doubted"]] == [("line 9", other)]
    words = ["label 'unseen'", "'rare' (1)", f"'{other}' (line 9)", "No accuracy was measured"]
    assert all(word in warning.replace('"', "'") for word, warning in zip(words, figures["warnings"], strict=True))
    with pytest.raises(RequestError, match=r"Every answer is .rare., and a learner needs"):
        study(["rare", "unseen"], examples[5:6], vectors[5:6])


def test_chosen_rows_find_rare_labels_and_a_fifth_are_random():
    world = World(2, [0.97, 0.01, 0.01, 0.01], rows=3000, noise=0.4, copies=True)
    pool = Pool(world.keys)
    first = pool.choose(50, world.vectors_of)
    examples, vectors = taught(world, [row for row, _ in first])
    assert {example.label for example in examples} == set(world.labels)
    second = pool.choose(50, world.vectors_of, {e.key for e in examples}, fit(world.labels, examples, vectors))
    assert len({world.keys[row] for row, _ in first + second}) == 100
    assert [drawn for _, drawn in second] == (["chosen"] * 4 + ["random"]) * 10


def test_choosing_looks_at_a_bounded_sample_and_copes_with_few_rows(world):
    seen = set()
    pool = Pool([f"key-{row}" for row in range(200_000)])
    learner = fit(world.labels, *taught(world, list(range(40))))
    pool.choose(10, lambda rows: seen.update(rows) or world.vectors[np.array(rows) % 2000], (), learner)
    assert len(seen) <= CANDIDATES and max(seen) > 190_000
    assert sorted(row for row, _ in Pool(["a", "", "b", "c"]).choose(10, world.vectors_of, {"b"})) == [0, 3]


def test_the_certificate_cuts_before_one_disagreement_too_many():
    assert (sample_size(0.95), allowed_disagreements(1000, 0.95)) == (1000, 38)
    sample = [(confidence, confidence > 100) for confidence in range(1, 1001)]
    assert confidence_cut(sample, 0.95) == 100 - 38
    assert confidence_cut([(0.5, True)] * 1000, 0.95) == 0 and confidence_cut([(1, True)] * 10, 0.95) > 1


def test_margins_and_certificates_hold_in_a_small_simulation():
    held = Counter()
    for seed in range(8):
        run = one_run(list(CASES)[seed % len(CASES)], seed, rows=2500, answers=150)
        held.update(margin=run.is_inside_margin, certificate=run.agreement >= 0.9, asked=run.share_asked)
    assert held["margin"] >= 7 and held["certificate"] >= 7 and held["asked"] < 0.7 * 8


def test_the_top_of_a_sorted_file_is_unlike_the_rest(world):
    assert are_unlike(world.vectors[np.argsort(world.answers)[:100]], world.vectors)
    assert not are_unlike(world.vectors[:100], world.vectors)


def test_a_learner_file_is_data_and_knows_its_encoder(world):
    learner, figures = study(world.labels, *taught(world, list(range(40))))
    about = About(labels=world.labels, kind="labels", encoder="mini", figures=figures, taught_keys=[])
    data = LearnerFile(learner, world.vectors[0], about).to_bytes()
    read = LearnerFile.from_bytes(data)
    assert read.about == about and (read.learner.scores(world.vectors) == learner.scores(world.vectors)).all()
    read.check_encoder("a/folder/of/mini", unit(world.vectors[0] + 0.005))
    for probe in (world.vectors[1], world.vectors[0, :8]):
        with pytest.raises(RequestError, match="made with the encoder mini, and cannot read the vectors of other"):
            read.check_encoder("other", probe)
    lacking = LearnerFile(learner._replace(biases=learner.biases[1:]), world.vectors[0], about).to_bytes()
    for bad in (b"", data[:-4], pickle.dumps(learner), safetensors.numpy.save({"weights": np.ones(2)}), lacking):
        with pytest.raises(RequestError, match="not a learner"):
            LearnerFile.from_bytes(bad)


def test_a_review_file_is_read_as_a_spreadsheet_saves_it(tmp_path):
    path, key = tmp_path / "r.csv", row_key(" Café  au lait")
    assert key == row_key("Cafe\u0301 au lait")
    with path.open("wb") as stream:
        write_rows(stream, "csv", [review_row({"Known": "its own"}, key, "random", "a"), review_row({}, key, "chosen")])
    assert list(read_known(path, "r.csv")) == [(key, "a", True, "r.csv, line 2")]
    path.write_text(f"My answers\n\nKnown;Row Key;Drawn\n\nb;{key.upper()} ;Chosen\n", encoding="utf-16")
    assert list(read_known(path, "r.csv")) == [(key, "b", False, "r.csv, line 5")]
    for text, cause in (("known,row_key\na,\n", "line 2 has an answer, but"), ("a,known\n1,2\n", "not a review file")):
        path.write_text(text)
        with pytest.raises(InputError, match=cause):
            list(read_known(path, "r.csv"))
