import numpy as np
import pytest
from scipy.signal import lfilter

from connflow.errors import InputError
from connflow.methods import SimTB, SlidingWindow, States, StationarityTest, randomise_phases
from connflow.methods.dynamics.surrogates import completed
from connflow.methods.linear_model import orthonormal
from tests.helpers import band_limited, slow_signals

WINDOWS = SlidingWindow(step=6.0)


@pytest.mark.parametrize("n_volumes", [64, 65])
def test_shared_phases_keep_the_cross_spectrum_and_independent_ones_only_the_power(n_volumes):
    rng = np.random.default_rng(0)
    signals = slow_signals(n_volumes, 4, rng) + 3 * rng.normal(size=(n_volumes, 1))

    def cross(values):
        spectrum = np.fft.rfft(values, axis=0)
        return spectrum[:, :, None] * spectrum[:, None].conj()

    shared, independent = (randomise_phases(signals, rng, shared=shared) for shared in (True, False))
    np.testing.assert_allclose(cross(shared), cross(signals), atol=1e-8)
    np.testing.assert_allclose(*(np.einsum("fii->fi", cross(each)) for each in (independent, signals)), atol=1e-8)
    assert abs(np.corrcoef(shared[:, 0], signals[:, 0])[0, 1]) < 0.5 and np.corrcoef(independent.T)[0, 1:].max() < 0.5


def test_completing_a_run_changes_nothing_that_was_seen():
    rng, times = np.random.default_rng(0), np.delete(np.arange(100), [10, 11, 12, 60])
    nuisance = orthonormal(np.c_[np.ones(96), rng.normal(size=(96, 5))])
    values = (np.eye(96) - nuisance @ nuisance.T) @ slow_signals(96, 4, rng)
    seen = completed(values, times, nuisance, rng)[times]
    np.testing.assert_allclose(seen - nuisance @ (nuisance.T @ seen), values, atol=1e-9)


def hard_null(rng):
    """Band-passed, censored and regressed: plain phase randomisation rejects most of these."""
    signals = band_limited(400, 10, 80, rng.integers(2**30))[:130]
    signals[np.add.outer(rng.integers(127, size=5), np.arange(3))] = np.nan
    return signals, slow_signals(130, 14, rng, 0.8)


@pytest.mark.parametrize("draw", [lambda rng: (slow_signals(130, 10, rng), None), hard_null])
def test_the_error_rate_on_stationary_runs(draw):
    rng = np.random.default_rng(0)
    signals, designs = zip(*(draw(rng) for _ in range(200)), strict=True)
    fit = StationarityTest(n_surrogates=19).compute(signals, repetition_time=2.0, designs=designs, windows=WINDOWS)
    assert 3 <= np.sum(fit.by_run["p"] <= 0.05) <= 18  # the central 99% of the binomial
    assert fit.by_run["p"].mean() == pytest.approx(0.525, abs=0.06) and fit.results["p_fwe"][0] > 0.05


def test_a_large_cohort_does_not_detect_the_error_of_the_surrogates():
    rng = np.random.default_rng(0)
    signals = [lfilter([1], [1, -0.6], rng.normal(size=(170, 50)), axis=0) for _ in range(60)]
    for run in signals:
        run[np.add.outer(rng.integers(167, size=10), np.arange(3))] = np.nan
    z = [
        StationarityTest(n_surrogates=9, **options)
        .compute(signals, repetition_time=2.0, windows=WINDOWS)
        .results["z"][0]
        for options in ({}, {"allowance": 0})
    ]
    assert z[0] < 1.64 < z[1]


def test_p_values_of_the_states_are_uniform_even_without_the_allowance():
    rng, states = np.random.default_rng(0), States(n_states=3)
    p = [
        StationarityTest(n_surrogates=4, n_init=1, allowance=0, random_state=seed)
        .compute(np.split(slow_signals(440, 6, rng), 4), repetition_time=2.0, windows=WINDOWS, states=states)
        .results["p"][:2]
        for seed in range(80)
    ]
    assert (np.sum(np.array(p) <= 0.2, axis=0) <= 25).all() and np.allclose(np.mean(p, axis=0), 0.6, atol=0.1)


def test_switching_is_found_and_independent_phases_leave_no_structure():
    signals, states = [SimTB(n_volumes=200, effect=0).run(at).signals for at in range(10)], States(n_states=4)
    shared, independent = (
        StationarityTest(n_surrogates=19, n_init=1, phases=phases).compute(
            signals, repetition_time=2.0, windows=WINDOWS, states=states
        )
        for phases in ("shared", "independent")
    )
    assert (shared.results["p_fwe"][:2] == 0.05).all() and (shared.results["z"][:2] > 5).all()
    assert np.mean(shared.edges["p_fwe"] <= 0.05) > 0.5 and all(own.values[0] > 1 for own in shared.measures)
    assert independent.results.metadata["CentroidSimilarity"] < 0.4 < shared.results.metadata["CentroidSimilarity"]
    assert "no test of dynamics" in independent.results.metadata["Notes"][0]


def test_a_run_without_windows_is_left_out_alone():
    rng = np.random.default_rng(0)
    runs, method = [slow_signals(count, 4, rng) for count in (80, 15, 80)], StationarityTest(n_surrogates=2)
    fit = method.compute(runs, repetition_time=2.0)
    assert ["Excluded" in own.metadata for own in fit.measures] == [False, True, False]
    np.testing.assert_array_equal(fit.null.values, method.compute(runs, repetition_time=2.0, n_threads=2).null.values)
    with pytest.raises(InputError, match="No run has a window"):
        method.compute(runs[1:2], repetition_time=2.0)
