"""Stationary look-alikes of a run, by randomising its Fourier phases."""

import numpy as np

from connflow.labeled import Array

_MARGIN = 10
_ROUNDS = 30
_SMOOTHING = 13


def randomise_phases(values: Array, rng: np.random.Generator, *, shared: bool = True) -> Array:
    """Of volumes x regions. A phase that all regions share keeps every cross-spectrum, and so every covariance."""
    from scipy.fft import irfft, rfft

    spectrum = rfft(values, axis=0)
    turns = np.exp(2j * np.pi * rng.random((len(spectrum), 1 if shared else values.shape[1])))
    turns[0] = 1
    if len(values) % 2 == 0:  # the last frequency is real
        turns[-1] = np.sign(turns[-1].real)
    return irfft(spectrum * turns, len(values), axis=0)


def completed(values: Array, times: Array, nuisance: Array, rng: np.random.Generator) -> Array:
    """An unbroken, periodic series of which `values` are what is left at `times`, once `nuisance` is regressed out.

    Randomising phases spreads whatever is local over the whole run: a gap, the jump from the end to the start, the
    dents that regression leaves. Surrogates would then be noisier than the data, and their windows vary less. So
    all three are treated as unknown, and drawn from the Gaussian process that has the regions' mean spectrum. Each
    round estimates that spectrum again.
    """
    from scipy.fft import irfft, next_fast_len, rfft
    from scipy.ndimage import uniform_filter1d

    length, scales = next_fast_len(times[-1] + 1 + _MARGIN, real=True), values.std(axis=0)
    whole, gaps = np.zeros((length, values.shape[1])), np.setdiff1d(np.arange(length), times)
    whole[times] = values / scales
    unknown = np.zeros((length, len(gaps) + nuisance.shape[1]))
    unknown[gaps, np.arange(len(gaps))], unknown[times, len(gaps) :] = 1, nuisance
    spectra = rfft(unknown, axis=0)
    for _ in range(_ROUNDS):
        power = uniform_filter1d(np.mean(np.abs(rfft(whole, axis=0)) ** 2, axis=1), _SMOOTHING, mode="mirror")
        weighted = irfft(spectra / np.maximum(power, 1e-7 * power.max())[:, None], length, axis=0)
        whole += unknown @ np.linalg.solve(unknown.T @ weighted, weighted.T @ (randomise_phases(whole, rng) - whole))
    return whole * scales
