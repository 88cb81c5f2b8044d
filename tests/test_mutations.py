"""Faults in the statistics that every other test lets through."""

from pathlib import Path

import numpy as np
import pytest
from helpers import call, save, says, trajectory
from scipy import stats
from statsmodels.stats.multitest import multipletests

import agenteval as ae
from agenteval.stats.intervals import mean_interval

EXACT = "tool_call_exact_match_rate"


def replay(name, right, groups):
    """A run with a trajectory of one step for each entry of `groups`. The first `right` of them match."""
    data = [trajectory(f"t{n}", [call("Read", path="a")], group=group) for n, group in enumerate(groups)]
    rows = [
        {"trajectory_id": f"t{n}", "step": 0, "message": says([call("Read", path="a" if n < right else "b")])}
        for n in range(len(groups))
    ]
    return ae.evaluate(data, ae.Predictions(save(Path(f"{name}.jsonl"), rows)))


def test_a_verdict_goes_by_the_adjusted_p_value():
    a, b, c = (replay(name, right, [None] * 40) for name, right in (("a", 10), ("b", 16), ("c", 10)))
    assert list(ae.compare(a, b, metrics=EXACT).verdict) == ["b"]
    table = ae.compare(a, b, c, metrics=EXACT)
    assert list(table.p_adjusted) == pytest.approx(multipletests(table.p_value, method="holm")[1])
    assert table.p_value.min() < 0.05 < table.p_adjusted.min()
    assert list(table.verdict) == ["unclear"] * 3


def test_fewer_tool_calls_win():
    tasks = [ae.Task(f"t{n}", "Go" + "!" * n, must_match="done") for n in range(12)]

    def attempts(name, calls):
        return ae.run_task_eval(tasks, lambda task: ae.Attempt("done", tool_calls=calls + len(task.prompt)), name=name)

    brisk, slow = attempts("brisk", 0), attempts("slow", 20)
    for runs, verdict, difference in (((brisk, slow), "a", 20), ((slow, brisk), "b", -20)):
        [row] = ae.compare(*runs, metrics="avg_tool_calls").itertuples()
        assert (row.verdict, row.difference) == (verdict, pytest.approx(difference))
        assert row.sentence.startswith("brisk is better")
    assert ae.recommend(slow, brisk, metric="avg_tool_calls").best == "brisk"


def test_an_unbounded_mean_has_a_little_more_than_the_t_interval():
    values = np.random.default_rng(0).normal(size=60)
    found, textbook = mean_interval(values, range(60)), stats.ttest_1samp(values, 0).confidence_interval()
    assert 1 < (found.high - found.low) / (textbook.high - textbook.low) < 1.03
    assert found.high + found.low == pytest.approx(2 * values.mean())
    doubled = mean_interval(np.repeat(values, 2), np.repeat(range(60), 2))
    assert (doubled.low, doubled.high) == pytest.approx((found.low, found.high))


def test_trajectories_of_one_group_count_as_one():
    groups = [group for group in "wxyz" for _ in range(5)]
    none, half = replay("none", 0, groups), replay("half", 10, groups)
    assert list(half.steps.group) == groups
    expected = ae.rate_interval([5, 5, 0, 0], [5] * 4)
    assert half.summary["intervals"][f"rule_check.{EXACT}"] == pytest.approx([expected.low, expected.high])
    [row] = ae.compare(none, half, metrics=EXACT).itertuples()
    assert (row.trajectories, row.verdict) == (4, "unclear")
