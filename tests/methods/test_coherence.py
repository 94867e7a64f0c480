import numpy as np
import pytest
from scipy.ndimage import convolve1d, gaussian_filter1d

from connflow.errors import Excluded, InputError
from connflow.methods.dynamics import coherence
from connflow.methods.dynamics.coherence import WaveletCoherence
from tests.methods import coupling_cases as cases


def fourier_coherency(signals, seconds, frequencies):
    """Torrence and Webster's recipe at every volume: times x frequencies."""
    scales = (6 + 38**0.5) / (4 * np.pi) / (frequencies[0] * 2 ** (-np.arange(-3, len(frequencies) + 3) / 10))
    omega, spectra = 2 * np.pi * np.fft.fftfreq(4096, seconds), np.fft.fft(signals - signals.mean(axis=0), 4096, 0).T
    wavelets = np.sqrt(scales[:, None]) * np.exp(-0.5 * (scales[:, None] * omega - 6) ** 2)
    x, y = np.fft.ifft(spectra[:, None] * wavelets)[..., : len(signals)]

    def smooth(rows):
        rows = [gaussian_filter1d(row / s, s / seconds, mode="constant") for row, s in zip(rows, scales, strict=True)]
        return convolve1d(rows, [0.5, 1, 1, 1, 1, 1, 0.5], axis=0)[3:-3].T

    return smooth(x * y.conj()) / np.sqrt(smooth(abs(x) ** 2) * smooth(abs(y) ** 2))


def test_a_pair_matches_the_fourier_recipe_outside_the_cone():
    signals = cases.networks(np.random.default_rng(0), 300, 2, "autoregressive")
    pair = WaveletCoherence(step=2).compute_pair(signals, "1", "2", repetition_time=2)
    times, hertz = (pair.phase.labels[axis].to_numpy() for axis in ("time", "frequency"))
    outside = np.minimum(times, 600 - times)[:, None] >= 2**0.5 / 1.033 / hertz
    np.testing.assert_array_equal(np.isfinite(pair.coherence.values), outside)
    found = np.sqrt(pair.coherence.values) * np.exp(1j * pair.phase.values)
    np.testing.assert_allclose(found[outside], fourier_coherency(signals, 2, hertz)[outside], atol=0.005)


def test_the_summaries_are_those_of_each_pairs_plane(monkeypatch):
    monkeypatch.setattr(coherence, "_BLOCK", 1)
    signals, method = cases.networks(np.random.default_rng(0), 200, 40, "white"), WaveletCoherence(correct_chance=False)
    signals[:, 3], signals[90:105] = 1, np.nan
    result = method.compute(signals, repetition_time=2)
    for i, j in ((0, 38), (38, 0), (20, 7)):
        squared, phase = (
            plane.values for plane in method.compute_pair(signals, f"{i + 1}", f"{j + 1}", repetition_time=2)
        )

        def mean(values, phase=phase):
            return np.nanmean(values + 0 * phase, axis=0).mean()

        assert result.coherence.values[i, j] == pytest.approx(mean(squared), abs=1e-5)
        assert result.phase.values[i, j] == pytest.approx(np.angle(mean(squared**0.5 * np.exp(1j * phase))), abs=1e-4)
        quarters = np.round(phase / (np.pi / 2)) % 4
        np.testing.assert_allclose(
            result.shares.values[:, i, j], [mean(quarters == q) for q in (0, 2, 1, 3)], atol=1e-5
        )
        if i == 0:
            np.testing.assert_allclose(result.windows.values[:, j - 1], squared.mean(axis=1), atol=1e-5)
    assert all(np.isnan(matrix.values[..., 3, :]).all() for matrix in result[:3])


def test_planted_leads_and_signs_are_found_at_any_repetition_time():
    rng = np.random.default_rng(0)
    source, noise = (cases.coloured(rng.normal(size=(1310, n)), "ideal band", 0.5) for n in (1, 4))
    signals = np.c_[source[10:], source[:-10], -source[10:], noise[10:, 3]] + 0.1 * noise[:-10, [0, 1, 2, 0]]
    fast, slow = (WaveletCoherence().compute(signals[::n], repetition_time=n / 2) for n in (1, 6))
    hertz = np.mean(fast.phase.metadata["Frequencies"])
    assert fast.phase.values[0, 1] == -fast.phase.values[1, 0] == pytest.approx(2 * np.pi * hertz * 5, abs=0.15)
    assert fast.shares.values[2, 0, 1] > 0.85 and fast.shares.values[1, 0, 2] > 0.99
    assert fast.coherence.values[0, 1] > 0.8 and fast.coherence.values[0, 3] < 0.45
    np.testing.assert_allclose(fast.coherence.values, slow.coherence.values, atol=0.01)


def test_only_long_gaps_have_cones():
    signals = np.random.default_rng(0).normal(size=(300, 2))
    signals[[60, 80]] = signals[150:170] = np.nan
    windows = WaveletCoherence().compute(signals, repetition_time=2).windows
    times, cone = 2 + 4 * np.arange(150), 2**0.5 / 1.033 / windows.metadata["Frequencies"][-1]
    expected = (times < cone) | (times > 600 - cone) | ((times > 300 - cone) & (times < 340 + cone))
    np.testing.assert_array_equal(np.isnan(windows.values[:, 0]), expected)


def test_short_and_censored_runs_are_no_more_coherent():
    def levels(n_volumes, pattern, n_runs):
        rng = np.random.default_rng(0)
        runs = [cases.censored(rng, rng.normal(size=(n_volumes, 60)), pattern) for _ in range(n_runs)]
        methods = WaveletCoherence(correct_chance=False), WaveletCoherence()
        return np.array([np.nanmean([m.compute(run, repetition_time=2)[0].values for run in runs]) for m in methods])

    long = levels(600, None, 2)
    for run in ((90, None), (250, "blocks")):
        plain, corrected = levels(*run, 6) - long
        assert plain > 0.008 and abs(corrected) < 0.004


def test_short_runs_are_excluded_and_bad_input_is_refused():
    signals = np.random.default_rng(0).normal(size=(100, 3)) * [1, 1, 0]
    with pytest.raises(Excluded, match="raise low"):
        WaveletCoherence().compute(signals[:50], repetition_time=2)
    for method, message in ((WaveletCoherence(high=0.2), r"only 0\.152 Hz"), (WaveletCoherence(low=0.1), "above high")):
        with pytest.raises(InputError, match=message):
            method.compute(signals, repetition_time=2)
    for name, message in (("9", "no region"), ("3", "constant")):
        with pytest.raises(InputError, match=message):
            WaveletCoherence().compute_pair(signals, "1", name, repetition_time=2)
