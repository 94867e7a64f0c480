import numpy as np
import pytest

from connflow.errors import Excluded, InputError
from connflow.methods.dynamics.dcc import DCC, prewhiten
from tests.methods import coupling_cases as cases

TEXTBOOK = DCC(horizon=0, ar_order=0)
STARTS = [(0.01, 0.97), (0.1, 0.7), (0.2, 0.1)]


def spread(method, signals):
    return np.nanmean(method.compute(signals, repetition_time=2).variability.values)


@pytest.mark.parametrize(("lag", "pattern", "n_regions"), [(1, None, 6), (3, None, 6), (2, "blocks", 2)])
def test_the_fit_is_as_good_as_scipys_and_gives_the_same_correlations(lag, pattern, n_regions):
    rng = np.random.default_rng(lag)
    signals = cases.censored(rng, cases.networks(rng, 150, n_regions, "autoregressive", [75], strength=2), pattern)
    result = DCC(horizon=2 * lag, ar_order=0).compute(signals, repetition_time=2)
    residuals = []
    for signal, fitted in zip(signals.T, result.garch.values, strict=True):
        signal = (signal - np.nanmean(signal)) / np.nanstd(signal)
        best = cases.scipy_minimum(cases.garch_cost, [((1 - a) * (1 - b), a, b) for a, b in STARTS], signal, lag)
        assert cases.garch_cost(fitted, signal, lag) <= best + 1e-4
        residuals.append(signal / np.sqrt(cases.recursion(signal**2, 1.0, *fitted, lag)))
    for edge, (i, j) in enumerate(zip(*np.triu_indices(n_regions, 1), strict=True)):
        weights, pair = np.nan_to_num(result.weights.values[:, i, j]), (residuals[i], residuals[j])
        assert cases.dcc_cost(weights, *pair, lag) <= cases.scipy_minimum(cases.dcc_cost, STARTS, *pair, lag) + 1e-4
        expected = np.arctanh(cases.dcc_path(weights, *pair)) + 0 * signals[:, 0]
        np.testing.assert_allclose(result.windows.values[:, edge], expected, atol=1e-4)
        assert result.variability.values[j, i] == pytest.approx(np.nanstd(expected), abs=1e-4)
    assert result.variability.metadata["Converged"]


def test_planted_parameters_are_recovered():
    rng, target = np.random.default_rng(0), np.array([[1, 0.4], [0.4, 1]])
    q, variances, signals = target, np.ones(2), []
    for noise in rng.normal(size=(8000, 2)):
        e = np.linalg.cholesky(q / np.sqrt(np.outer(q.diagonal(), q.diagonal()))) @ noise
        signals.append(e * np.sqrt(variances))
        q, variances = 0.05 * target + 0.1 * np.outer(e, e) + 0.85 * q, 0.1 + 0.15 * signals[-1] ** 2 + 0.75 * variances
    result = TEXTBOOK.compute(signals, repetition_time=1)
    np.testing.assert_allclose(result.weights.values[:, 0, 1], [0.1, 0.85], atol=0.03)
    np.testing.assert_allclose(result.garch.values, [[0.1, 0.15, 0.75]] * 2, atol=0.04)


@pytest.mark.parametrize("colour", ["autoregressive", "Butterworth", "ideal band"])
def test_the_default_tells_change_from_smoothness_and_the_textbook_does_not(colour):
    rng = np.random.default_rng(0)
    stationary = cases.networks(rng, 200, 20, colour)
    assert spread(DCC(), stationary) < 0.12 and spread(TEXTBOOK, stationary) > 0.4
    signals, truth = cases.switching_pair(rng, 600, colour, period=200)
    assert np.corrcoef(DCC().compute(signals, repetition_time=2).windows.values[:, 0], truth)[0, 1] > 0.6


def test_prewhitening_leaves_white_noise_of_one_variance_around_gaps():
    rng = np.random.default_rng(0)
    signals, kept = cases.coloured(rng.normal(size=(2100, 20)), "autoregressive"), rng.random(2000) > 0.2
    residuals = prewhiten(signals * kept[:, None], kept, 1, 2)
    assert abs(np.mean(residuals[1:] * residuals[:-1])) < 0.02 and not residuals[~kept].any()
    assert residuals[1:][kept[1:] & ~kept[:-1]].var() == pytest.approx(1, abs=0.1)


def test_an_edge_depends_on_its_two_regions_alone_and_copies_and_constants_give_nan():
    signals = cases.networks(np.random.default_rng(0), 150, 16, "white", [75], strength=2)
    signals[:, 0], signals[:, 2] = 5, 3 * signals[:, 1]
    whole = DCC().compute(signals, repetition_time=2).variability.values
    assert np.isnan(whole[0]).all() and np.isnan(whole[1, 2]) and np.isnan(whole[1:, 1:]).sum() == 15 + 2
    part = DCC().compute(signals[:, 10:] * 1e-6 + 1, repetition_time=2).variability.values
    np.testing.assert_allclose(whole[10:, 10:], part, atol=1e-3)


def test_step_picks_volumes_and_duration_counts_kept_ones():
    signals = cases.switching_pair(np.random.default_rng(0), 200, "white")[0]
    signals[10:20] = np.nan
    every, some = (DCC(step=step).compute(signals, repetition_time=2).windows for step in (None, 6))
    np.testing.assert_array_equal(some.values, every.values[::3])
    assert some.values.dtype == np.float32 and some.metadata["MissingWindows"] == [4, 5, 6]
    assert spread(DCC(duration=200), signals) == spread(DCC(), signals[:110]) != spread(DCC(), signals)


def test_a_search_that_is_cut_short_says_so():
    signals = cases.networks(np.random.default_rng(0), 150, 5, "white")
    about = DCC(max_iter=1).compute(signals, repetition_time=2).variability.metadata
    assert not about["Converged"] and about["UnconvergedEdges"] and "max_iter" in about["Notes"][0]


def test_short_runs_are_excluded_and_bad_input_is_refused():
    signals = np.random.default_rng(0).normal(size=(100, 3))
    for method, volumes, message in (
        (DCC(), 70, "140 s .* 150 s"),
        (DCC(duration=300), 100, "200 s .* 300 s"),
        (DCC(step=500), 100, "shorten step"),
    ):
        with pytest.raises(Excluded, match=message):
            method.compute(signals[:volumes], repetition_time=2)
    with pytest.raises(InputError, match="copies"):
        DCC().compute(signals[:, [0, 0]], repetition_time=2)
