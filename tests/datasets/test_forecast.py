import random
from statistics import fmean

import pytest

from promptmill.cli.forecast import TrialRow, Work, forecast, mean_length


def row(generated, prompt=10, cached=0, *, stopped=False, repeat=False):
    return TrialRow(prompt, cached, generated, 400, stopped, repeat)


def test_rows_that_were_stopped_do_not_lower_the_mean_length():
    chance = random.Random(0)
    lengths = [min(400, 1 + int(chance.expovariate(1 / 150))) for _ in range(2000)]
    allowed = [chance.randint(1, 500) for _ in lengths]
    trial = [row(min(pair), stopped=pair[1] < pair[0]) for pair in zip(lengths, allowed, strict=True)]
    assert fmean(item.generated_tokens for item in trial if not item.was_stopped) < 0.8 * fmean(lengths)
    assert mean_length(trial) == pytest.approx(fmean(lengths), rel=0.05)


def test_if_no_row_ended_all_are_taken_to_reach_the_limit():
    assert mean_length([row(20, stopped=True)]) == 400


def test_a_run_like_its_trial_takes_proportionally_longer():
    assert forecast([row(50, 100, 32)] * 10, 4, Work(1000, 1000, 100)) == (50_000, pytest.approx(400))


def test_repeated_prompts_cost_less_than_new_ones():
    trial = [row(2, 500)] * 10
    assert forecast(trial, 4, Work(1000, 100, 500)).seconds < forecast(trial, 4, Work(1000, 1000, 500)).seconds / 5
