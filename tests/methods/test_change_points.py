import numpy as np
import pytest
from scipy.stats import binom

from connflow.errors import Excluded, InputError
from connflow.methods.connectivity import Connectivity
from connflow.methods.dynamics.change_points import ChangePoints
from connflow.methods.dynamics.change_splits import PRIOR, principal_scores, score_splits
from tests.methods import coupling_cases as cases


def test_the_gains_are_those_of_plain_determinants():
    rng = np.random.default_rng(0)
    samples = cases.networks(rng, 60, 30, "white", [20])
    expected = cases.plain_gains(principal_scores(samples, 12), 10, PRIOR * 10)
    np.testing.assert_allclose(score_splits(samples, 10, 12, 19, rng).gains, expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("colour", "n_regions", "pattern"),
    [("ideal band", 5, None), ("ideal band", 111, "scattered"), ("autoregressive", 111, "blocks")],
)
def test_stationary_runs_have_changes_at_the_stated_rate(colour, n_regions, pattern):
    rng, found = np.random.default_rng(0), 0
    for seed in range(250):
        signals = cases.censored(rng, cases.networks(rng, 150, n_regions, colour), pattern)
        method = ChangePoints(n_surrogates=19, significance=0.1, random_state=seed)
        found += method.compute(signals, repetition_time=2).measures["changes_per_minute"] > 0
    assert binom.ppf(0.001, 250, 0.1) <= found <= binom.ppf(0.999, 250, 0.1)


@pytest.mark.parametrize("seconds", [0.8, 2, 3])
def test_planted_changes_are_timed_in_seconds_across_gaps(seconds):
    volumes = (np.array([200, 420, 600, 60, 120]) / seconds).astype(int)
    signals = cases.networks(np.random.default_rng(0), volumes[2], 111, "ideal band", volumes[:2], seconds, strength=1)
    signals[:, 5], signals[volumes[3] : volumes[4]] = 0, np.nan
    measures, segments, matrices = ChangePoints().compute(signals, repetition_time=seconds)
    np.testing.assert_allclose(segments["onset"], [0, 200, 420], atol=12)
    assert np.isnan(segments["p"][0]) and (segments["p"][1:] <= 0.05).all()
    assert segments["duration"].sum() == pytest.approx(600) and measures.metadata["FirstSplitZ"] > 3
    assert measures["changes_per_minute"] == pytest.approx(2 / 9)
    last = signals[round(segments["onset"][2] / seconds) :, 6:]
    np.testing.assert_allclose(matrices.values[2, 6:, 6:], np.corrcoef(last.T), atol=1e-10)
    assert np.isnan(matrices.values[:, 5]).all()


@pytest.mark.parametrize("n_regions", [5, 60])
def test_a_change_of_gain_alone_is_no_change(n_regions):
    rng, gain, method = np.random.default_rng(0), np.repeat([1, 2], 75)[:, None], ChangePoints(n_surrogates=19)
    runs = (cases.networks(rng, 150, n_regions, "white") * gain for _ in range(100))
    found = sum(len(method.compute(run, repetition_time=2).segments.values) > 1 for run in runs)
    assert found <= binom.ppf(0.999, 100, 0.05)


def test_segments_can_be_sparse_and_the_seed_fixes_the_result():
    signals = cases.networks(np.random.default_rng(0), 100, 8, "white")
    first, again, other = (
        ChangePoints(alpha=0.2, random_state=n).compute(signals, repetition_time=2) for n in (1, 1, 2)
    )
    lasso = Connectivity(kind="partial_correlation", estimator="graphical_lasso", alpha=0.2).compute(signals)
    np.testing.assert_allclose(first.matrices.values, [lasso.values], atol=1e-6)
    assert (
        first.measures.metadata["FirstSplitZ"]
        == again.measures.metadata["FirstSplitZ"]
        != other.measures.metadata["FirstSplitZ"]
    )


def test_copies_of_one_signal_have_no_changes():
    measures = (
        ChangePoints().compute(np.random.default_rng(0).normal(size=(99, 1)) * [1, 2], repetition_time=2).measures
    )
    assert measures.values.tolist() == [0] and measures.metadata["FirstSplitZ"] is None


def test_short_runs_are_excluded_and_bad_settings_are_refused():
    signals = np.random.default_rng(0).normal(size=(59, 3))
    with pytest.raises(Excluded, match=r"118 s .* 120 s"):
        ChangePoints().compute(signals, repetition_time=2)
    for settings, message in (
        ({"min_length": 10}, "raise it to 24 s"),
        ({"significance": 0.01, "n_surrogates": 50}, "at least 99"),
        ({"duration": 100}, "two segments"),
    ):
        with pytest.raises(InputError, match=message):
            ChangePoints(**settings).compute(signals, repetition_time=2)


def test_the_evidence_is_a_measure_only_at_equal_lengths():
    signals = np.random.default_rng(0).normal(size=(150, 6))
    whole, cut = (
        ChangePoints(duration=seconds).compute(signals, repetition_time=2).measures for seconds in (None, 200)
    )
    assert list(whole.columns) == ["changes_per_minute"] and cut["change_z"] == cut.metadata["FirstSplitZ"]
