import numpy as np
import pandas as pd
import pytest
import simulate
from helpers import shared
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score
from statsmodels.api import GEE
from statsmodels.stats.multitest import multipletests

import agenteval as ae
from agenteval.stats.intervals import error_and_freedom
from agenteval.stats.paired import holm, holm_levels


@pytest.mark.parametrize("count", [10, 30, 100])
@pytest.mark.parametrize("mean", [0.5, 0.95])
def test_intervals_cover_and_are_not_too_wide(count, mean):
    assert simulate.coverage(count, mean, 0.4, 3000)[0] >= 0.93
    assert simulate.graded_coverage(count, mean, 0.4, 1500) >= 0.93
    assert count < 30 or simulate.coverage(count, mean, 0, 1500)[1] <= 1.3


def test_the_standard_error_is_statsmodels_and_the_freedom_is_bell_and_mccaffreys():
    random, sizes = np.random.default_rng(0), np.array([40, 3, 9, 22, 5, 13, 7, 18])
    groups, total = np.repeat(np.arange(8), sizes), sizes.sum()
    a, b = random.normal(size=(2, total)) + random.normal(size=(2, 8))[:, groups]
    fit = GEE(b - a, np.ones(total), groups).fit(cov_type="bias_reduced")
    error, _ = error_and_freedom(np.bincount(groups, b - a - (b - a).mean()) / total, sizes / total)
    assert error == pytest.approx(fit.bse[0])
    assert ae.paired_difference(a, b, groups).error == pytest.approx(error, rel=0.01)
    columns = (np.eye(total) - 1 / total) @ (np.eye(8)[groups] / (1 - sizes / total))
    roots = np.linalg.eigvalsh(columns.T @ columns)
    assert error_and_freedom(1 - sizes / total, sizes / total)[1] == pytest.approx(roots.sum() ** 2 / (roots @ roots))


@pytest.mark.parametrize(("runs", "count"), [(2, 30), (10, 10), (10, 100), (40, 30)])
def test_the_true_best_stays_in_the_set(runs, count):
    assert simulate.best_kept(runs, count, 0.5, 0.4, 300) >= 0.95


def test_early_stopping_on_real_outcomes():
    requests, good_picks = simulate.early_stop_on_outcomes(shared("data/swebench-verified-outcomes.csv"), 300)
    assert requests <= 0.3 and good_picks >= 0.99


@pytest.mark.parametrize("count", [10, 30])
@pytest.mark.parametrize(("mean", "correlation"), [(0.5, 0), (0.5, 0.2), (0.95, 0.2)])
def test_equal_models_seldom_get_a_winner(count, mean, correlation):
    assert simulate.winners(count, mean, correlation, 1000) <= 0.05


def test_a_real_gain_is_found():
    assert simulate.winners(100, 0.5, 0.05, 100, (0, 0.1)) > 0.9


def test_p_values_resolve_far_below_a_thousandth():
    found = ae.paired_difference([0] * 400, [1, 1, 1, 0] * 100, np.arange(400) // 5)
    assert 0 < found.p_value < 1e-12 and (found.won, found.lost, found.value) == (300, 0, 0.75)


def test_too_little_data_gives_no_winner():
    assert ae.paired_difference([], [], []).value is None
    assert ae.paired_difference([0, 0], [1, 1], ["t", "t"]).p_value is None
    five = ae.paired_difference([0] * 500, [1] * 500, np.arange(500) % 5)
    assert five.p_value > 0.05 and five.low < 0


@given(st.lists(st.tuples(st.booleans(), st.booleans(), st.integers(0, 11)), min_size=2))
def test_a_difference_is_antisymmetric_and_agrees_with_its_interval(rows):
    a, b, groups = zip(*rows, strict=True)
    forth, back = ae.paired_difference(a, b, groups), ae.paired_difference(b, a, groups)
    assert forth.value == pytest.approx(np.mean(b) - np.mean(a)) == -back.value
    if forth.p_value is not None:
        assert forth.p_value == pytest.approx(back.p_value)
        assert (forth.p_value < 0.05) == (not forth.low <= 0 <= forth.high)


@settings(max_examples=25)  # statsmodels collects garbage at each call.
@given(st.lists(st.floats(0, 0.2), min_size=1, max_size=20))
def test_holm_agrees_with_statsmodels(p_values):
    assert holm(p_values) == pytest.approx(multipletests(p_values, method="holm", is_sorted=False)[1])
    assert list(np.array(p_values) < holm_levels(p_values)) == list(holm(p_values) < 0.05)


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 5)), min_size=2), st.sampled_from([None, "quadratic"]))
def test_kappa_agrees_with_scikit_learn(pairs, weights):
    a, b = zip(*pairs, strict=True)
    assume(len({*a, *b}) > 1)
    found = ae.cohens_kappa(a, b, weights)
    assert found.value == pytest.approx(cohen_kappa_score(a, b, weights=weights, labels=[1, 2, 3, 4, 5]), abs=1e-9)
    assert found.low <= found.value <= found.high


def test_kappa_is_undefined_when_both_always_say_pass():
    found = ae.cohens_kappa(["pass"] * 6, ["pass"] * 6)
    assert (found.value, found.low, found.agreement) == (None, None, 1) and "only the label pass" in found.reason


def test_the_published_kappas_of_devai():
    sheet = pd.read_csv(path := shared("data/devai-labels.csv"))
    by_agent = {agent: ae.calibrate(part).table.kappa.iloc[0].round(4) for agent, part in sheet.groupby("agent")}
    assert by_agent == {"MetaGPT": 0.7751, "GPT-Pilot": 0.7301, "OpenHands": 0.7995}
    assert ae.calibrate(path, group="agent,task").table.kappa.iloc[0].round(4) == 0.7777


def test_the_corrected_score_covers_and_is_narrower_than_the_labels_alone():
    found = simulate.corrected(shared("data/devai-labels.csv"), 300)
    assert found["corrected"][0] >= 0.93 and found["corrected"][1] < found["alone"][1]
