import random
from statistics import fmean

import pytest

from promptmill.client.dry_run.forecast import TrialRow, Work, forecast, mean_length


def row(generated, prompt=10, cached=0, *, stopped=False, ended_s=4):
    return TrialRow(prompt, cached, generated, 400, stopped, False, ended_s - 0.5, ended_s)


def test_rows_that_were_stopped_do_not_lower_the_mean_length():
    chance = random.Random(0)
    lengths = [min(400, 1 + int(chance.expovariate(1 / 150))) for _ in range(2000)]
    allowed = [chance.randint(1, 500) for _ in lengths]
    trial = [row(min(pair), stopped=pair[1] < pair[0]) for pair in zip(lengths, allowed, strict=True)]
    assert fmean(item.generated_tokens for item in trial if not item.was_stopped) < 0.8 * fmean(lengths)
    assert mean_length(trial) == pytest.approx(fmean(lengths), rel=0.05)


def test_if_no_row_ended_all_are_taken_to_reach_the_limit():
    assert mean_length([row(20, stopped=True)]) == 400


def test_a_long_run_goes_at_the_pace_that_the_trial_reached_after_its_slow_start():
    trial = [row(50, 100, 32, ended_s=second) for second in (2, 4, 5, 6, 7, 8, 9, 10)]
    assert forecast(trial, Work(8, 8, 100)) == (400, pytest.approx(10))
    assert forecast(trial, Work(1008, 1008, 100)) == (50_400, pytest.approx(1010))


def test_repeated_prompts_cost_less_than_new_ones():
    trial = [row(2, 500)] * 10
    assert forecast(trial, Work(1000, 100, 500)).seconds < forecast(trial, Work(1000, 1000, 500)).seconds / 5
