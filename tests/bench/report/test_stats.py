import random

import pytest
from scipy.special import betaincinv

from babi_bench.report.analysis import stats
from tests.support.runs import coverage, false_verdict_rate


@pytest.mark.parametrize(
    ("tasks", "repeats", "shape"), [(3, 5, "normal"), (10, 3, "skewed"), (12, 1, "ties")]
)
def test_equal_contestants_rarely_get_a_verdict(tasks, repeats, shape):
    assert false_verdict_rate(200, tasks, repeats, shape) <= 0.05


@pytest.mark.parametrize(("tasks", "shape"), [(12, "ties"), (24, "outliers")])
def test_every_interval_that_is_shown_covers(tasks, shape):
    covered = coverage(150, tasks, 1, shape, population=1000)
    assert covered.keys() == {"pass rate", "pass gap", "gap", "typical", "p50", "p95"}
    assert min(covered.values()) >= 0.93


@pytest.mark.parametrize("count", [*range(2, 9), 24, 71, 72, 73, 200, 5000])
def test_intervals_agree_with_scipy(count):
    for level in (0.5, 0.95):
        ranks = [*range(1, count + 1)]
        first, last = (
            sum(betaincinv(ranks, ranks[::-1], chance) <= level) for chance in (0.975, 0.025)
        )
        found = stats.quantile(ranks, level, count)
        assert (found.low, found.high) == (first or None, last + 1 if last < count else None)
    assert stats.share([1.0] * count).low == pytest.approx(betaincinv(count, 1, 0.025))
    assert stats.share([0.0] * count).high == pytest.approx(betaincinv(1, count, 0.975))


def test_pass_or_fail_gets_mcnemars_exact_test():
    differences = [1.0] * 9 + [-1.0] + [0.0] * 500
    assert stats.p_value(differences, continuous=False) == pytest.approx(22 / 1024)


@pytest.mark.parametrize("outlier", [3000.0, -3000.0])
def test_one_slow_outlier_does_not_hide_a_steady_gap(outlier):
    differences = [40.0 + task for task in range(19)] + [outlier]
    assert stats.p_value(differences, continuous=True) < 0.002
    assert stats.typical(differences).low > 40


def test_one_tasks_drop_gets_fishers_test_and_several_multiply():
    assert stats.chance_of_drop([stats.Split(9, 10, 3, 10)]) == pytest.approx(0.009883, abs=1e-6)
    splits = [stats.Split(3, 3, 0, 3), stats.Split(3, 3, 3, 3), stats.Split(1, 1, 0, 1)]
    assert stats.chance_of_drop(splits) == pytest.approx(1 / 20 / 2)


def test_holm_counts_only_what_was_tested():
    assert stats.holm([0.01, None, 0.04, 0.03]) == pytest.approx([0.03, None, 0.06, 0.06])


def test_pass_at_k_and_pass_all_k():
    assert stats.pass_at(2, passed=1, trials=4) == 0.5
    assert stats.pass_all(2, passed=3, trials=4) == 0.5


def test_the_tasks_said_to_be_needed_are_about_enough():
    pilot = [0.3 + sign for sign in (-1, 1) * 10]
    total, rng = len(pilot) + stats.more_tasks_needed(pilot, tests=1), random.Random(0)
    runs = ([rng.gauss(0.3, 1) for _ in range(total)] for _ in range(100))
    assert 70 <= sum(stats.p_value(run, continuous=True) <= 0.05 for run in runs) <= 92
