"""Simulated signals, and plain implementations of the time-varying estimators, for tests and benchmarks."""

import numpy as np
from scipy.optimize import minimize
from scipy.signal import butter, lfilter, sosfiltfilt

#: Volumes that `coloured` cuts from each end, so that signals are neither periodic nor start from rest.
MARGIN = 50


def coloured(white, colour, seconds=2.0):
    if colour == "autoregressive":
        white = lfilter([1], [1, -np.exp(-seconds / 10)], white, axis=0)
    elif colour == "Butterworth":
        white = sosfiltfilt(butter(2, (0.01, 0.08), "bandpass", fs=1 / seconds, output="sos"), white, axis=0)
    elif colour == "ideal band":
        hertz = np.fft.rfftfreq(len(white), seconds)[:, None]
        white = np.fft.irfft(np.fft.rfft(white, axis=0) * ((hertz >= 0.01) & (hertz <= 0.1)), len(white), axis=0)
    return white[MARGIN:-MARGIN]


def networks(rng, n_volumes, n_regions, colour, changes=(), seconds=2.0, strength=0.7):
    """Seven networks and a global signal. At each of `changes`, the regions are dealt to the networks anew."""
    sources, members = rng.normal(size=(n_volumes + 2 * MARGIN, 8)), np.arange(n_regions) % 7
    shared = sources[:, members]
    for at in changes:
        shared[MARGIN + at :] = sources[MARGIN + at :, rng.permutation(members)]
    return coloured(rng.normal(size=shared.shape) + strength * shared + 0.6 * sources[:, 7:], colour, seconds)


def switching_pair(rng, n_volumes, colour, period=100):
    """Two signals whose correlation switches between 0.7 and -0.7, and that correlation."""
    truth = np.where((np.arange(n_volumes + 2 * MARGIN) - MARGIN) % period < period / 2, 0.7, -0.7)
    x, noise = rng.normal(size=(2, len(truth)))
    return coloured(np.c_[x, truth * x + np.sqrt(1 - truth**2) * noise], colour), truth[MARGIN:-MARGIN]


def censored(rng, signals, pattern):
    volumes, lost = np.arange(len(signals)), np.zeros(len(signals), bool)
    if pattern == "scattered":
        lost = rng.random(len(volumes)) < 0.2
    elif pattern == "first half":
        lost = (rng.random(len(volumes)) < 0.4) & (volumes < len(volumes) / 2)
    elif pattern == "blocks":
        lost[rng.integers(0, len(volumes) - 8, (5, 1)) + np.arange(8)] = True
    return np.where(lost[:, None], np.nan, signals)


def recursion(products, start, constant, a, b, lag=1):
    """Along the last axis; a NaN product is replaced by the state."""
    if not np.isnan(products).any():
        shifted = np.concatenate([np.multiply.outer(start, np.ones(lag - 1)), products[..., :-lag]], axis=-1)
        inputs = np.asarray(constant)[..., None] + a * shifted
        inputs[..., : lag - 1] = np.asarray((1 - b) * start)[..., None]
        first = np.asarray(start)[..., None]
        return np.concatenate([first, lfilter([1], [1, -b], inputs, zi=b * first)[0]], axis=-1)
    states = [start] * lag
    for product in products.T[:-lag]:
        states.append(constant + a * np.where(np.isnan(product), states[-1], product) + b * states[-1])
    return np.array(states).T


def garch_cost(parameters, signal, lag=1):
    variances = recursion(signal**2, 1.0, *parameters, lag)
    return np.nansum(np.log(variances) + signal**2 / variances)


def dcc_path(weights, x, y, lag=1):
    products = np.array([x * x, y * y, x * y])
    means = np.nanmean(products, axis=1)
    q = recursion(products, means, (1 - sum(weights)) * means, *weights, lag)
    return q[2] / np.sqrt(q[0] * q[1])


def dcc_cost(weights, x, y, lag=1):
    r = dcc_path(weights, x, y, lag)
    return np.nansum(np.log(1 - r**2) + (x * x + y * y - 2 * r * x * y) / (1 - r**2))


def scipy_minimum(cost, starts, *arguments):
    """The lowest cost from any start. The last two parameters sum to less than 1."""

    def bounded(free):
        return cost([*free[:-1], free[-1] * (0.9999 - free[-2])], *arguments)

    bounds = [(1e-6, 5), (0, 0.9999), (0, 1)][-len(starts[0]) :]
    return min(minimize(bounded, start, method="SLSQP", bounds=bounds, tol=1e-8).fun for start in starts)


def plain_gains(scores, shortest, prior):
    """Samples x components in; the gain of each split out."""
    counts, size = np.arange(shortest, len(scores) - shortest + 1), scores.shape[1]
    directions = scores / np.sqrt(np.mean(scores**2, axis=1, keepdims=True))
    scatter = np.cumsum(directions[:, :, None] * directions[:, None], axis=0)

    def cost(sums, n):
        return n * (np.linalg.slogdet(sums + prior * np.eye(size))[1] - size * np.log(n + prior))

    before = scatter[counts - 1]
    return cost(scatter[-1], len(scores)) - cost(before, counts) - cost(scatter[-1] - before, len(scores) - counts)
