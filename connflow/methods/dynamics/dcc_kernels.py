"""The recursions of GARCH(1,1) and DCC, and their costs: -2 log-likelihood, less a constant.

Signals are series x volumes, with zeros in the gaps. Each step takes in the volume `lag` volumes back.
"""

import numpy as np

from connflow.labeled import Array
from connflow.methods.compiled import kernel

#: Pairs that advance together, so that the processor's vector units can be used.
_LANES = 64
#: A logarithm costs more than the rest of a step, so this many determinants are multiplied first.
_FACTORS = 24
_SMALLEST = 1e-12


@kernel
def _advance(state: float, constant: float, a: float, b: float, product: float, seen: bool) -> float:
    """A product that was not seen is replaced by its forecast, and so tells nothing."""
    return constant + a * (product if seen else state) + b * state


@kernel
def garch_variances(signal: Array, kept: Array, lag: int, omega: float, alpha: float, beta: float) -> Array:
    """For one signal of unit variance."""
    variances = np.ones(len(signal))
    for t in range(lag, len(signal)):
        variances[t] = _advance(variances[t - 1], omega, alpha, beta, signal[t - lag] ** 2, kept[t - lag])
    return variances


@kernel
def garch_costs(signals: Array, kept: Array, lag: int, series: Array, omega: Array, alpha: Array, beta: Array) -> Array:
    """The parameters and the result are trials x series."""
    costs = np.zeros(omega.shape)
    for at in range(len(series)):
        signal = signals[series[at]]
        for trial in range(len(omega)):
            variances = garch_variances(signal, kept, lag, omega[trial, at], alpha[trial, at], beta[trial, at])
            total, product = 0.0, 1.0
            for t in range(len(signal)):
                if kept[t]:
                    total += signal[t] ** 2 / variances[t]
                    product *= variances[t]
                if t % _FACTORS == 0:
                    total, product = total + np.log(product), 1.0
            costs[trial, at] = total + np.log(product)
    return costs


@kernel
def _gather(signals: Array, kept: Array, sources: Array, targets: Array) -> tuple[Array, Array]:
    """The products xx, yy and xy of up to `_LANES` pairs at each volume, and their means."""
    products, means = np.zeros((len(kept), 3, _LANES)), np.zeros((3, _LANES))
    for lane in range(_LANES):
        at = min(lane, len(sources) - 1)
        x, y = signals[sources[at]], signals[targets[at]]
        for t in range(len(kept)):
            products[t, 0, lane], products[t, 1, lane], products[t, 2, lane] = x[t] * x[t], y[t] * y[t], x[t] * y[t]
    for t in range(len(kept)):
        for entry in range(3):
            for lane in range(_LANES):
                means[entry, lane] += products[t, entry, lane]
    return products, means / kept.sum()


@kernel
def _weights(a: Array, b: Array) -> Array:
    weights = np.zeros((2, _LANES))
    for lane in range(len(a)):
        weights[0, lane], weights[1, lane] = a[lane], b[lane]
    return weights


@kernel
def _update(q: Array, means: Array, weights: Array, products: Array, t: int, seen: bool) -> None:
    for entry in range(3):
        for lane in range(_LANES):
            a, b = weights[0, lane], weights[1, lane]
            constant = (1 - a - b) * means[entry, lane]
            q[entry, lane] = _advance(q[entry, lane], constant, a, b, products[t, entry, lane], seen)


@kernel
def pair_costs(signals: Array, kept: Array, lag: int, sources: Array, targets: Array, a: Array, b: Array) -> Array:
    """`a`, `b` and the result are trials x pairs."""
    costs = np.empty(a.shape)
    for first in range(0, len(sources), _LANES):
        last = min(first + _LANES, len(sources))
        products, means = _gather(signals, kept, sources[first:last], targets[first:last])
        for trial in range(len(a)):
            q, weights = means.copy(), _weights(a[trial, first:last], b[trial, first:last])
            totals, determinants = np.zeros(_LANES), np.ones(_LANES)
            for t in range(len(kept)):
                if t >= lag:
                    _update(q, means, weights, products, t - lag, kept[t - lag])
                if kept[t]:
                    for lane in range(_LANES):
                        r = q[2, lane] / np.sqrt(q[0, lane] * q[1, lane])
                        determinant = max(1 - r * r, _SMALLEST)
                        squares = products[t, 0, lane] + products[t, 1, lane] - 2 * r * products[t, 2, lane]
                        totals[lane] += squares / determinant
                        determinants[lane] *= determinant
                if t % _FACTORS == _FACTORS - 1 or t == len(kept) - 1:
                    for lane in range(_LANES):
                        totals[lane] += np.log(determinants[lane])
                        determinants[lane] = 1.0
            costs[trial, first:last] = totals[: last - first]
    return costs


@kernel
def fill_correlations(
    signals: Array, kept: Array, sources: Array, targets: Array, a: Array, b: Array, volumes: Array, out: Array
) -> None:
    """`out`, `volumes` x pairs, gets the correlation at each of these volumes, given all that came before it."""
    for first in range(0, len(sources), _LANES):
        last = min(first + _LANES, len(sources))
        products, means = _gather(signals, kept, sources[first:last], targets[first:last])
        q, weights, reached = means.copy(), _weights(a[first:last], b[first:last]), 0
        for row in range(len(volumes)):
            for t in range(reached, volumes[row]):
                _update(q, means, weights, products, t, kept[t])
            reached = volumes[row]
            for lane in range(last - first):
                out[row, first + lane] = q[2, lane] / np.sqrt(max(q[0, lane] * q[1, lane], _SMALLEST))
