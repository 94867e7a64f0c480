"""Infomax ICA with the logistic density, by its likelihood."""

from typing import Any

import numpy as np

from connflow.labeled import Array

#: Starts descend on about so many samples, and only the best goes on to all.
_COMPARED_ON = 2000


def infomax(samples: Array, n_starts: int, seed: int) -> tuple[Array, bool]:
    """The unmixing W of samples x channels that maximises  log |det W| + mean sum log logistic'(W x + b),  best of
    several starts; and whether that start converged. Sources keep the scale that this density gives them."""
    from scipy.optimize import minimize

    size, centred = samples.shape[1], samples - samples.mean(axis=0)
    values, vectors = np.linalg.eigh(centred.T @ centred / len(samples))
    sphering = vectors / np.sqrt(values) @ vectors.T
    inputs = np.vstack([sphering @ centred.T, np.ones(len(samples))])

    def loss(flat: Array, part: Array) -> tuple[float, Array]:
        weights = flat.reshape(size, size + 1)
        sources = weights @ part
        slopes = np.tanh(sources / 2)
        gradient = slopes @ part.T / part.shape[1]
        gradient[:, :-1] -= np.linalg.inv(weights[:, :-1]).T
        # -log logistic'(u) = |u| + 2 log 2 - 2 log(1 + tanh(|u| / 2)), and the constant is left out.
        misfit = (np.abs(sources).sum() - 2 * np.log1p(np.abs(slopes)).sum()) / part.shape[1]
        return misfit - np.linalg.slogdet(weights[:, :-1])[1], gradient.ravel()

    def descend(start: Array, part: Array, tolerance: float) -> Any:
        options = {"maxiter": 2000, "gtol": tolerance, "ftol": 1e-15, "maxcor": 30}
        return minimize(loss, start.ravel(), (part,), jac=True, method="L-BFGS-B", options=options)

    rng, few = np.random.default_rng(seed), np.ascontiguousarray(inputs[:, :: -(-len(samples) // _COMPARED_ON)])
    starts = (np.c_[1.7 * np.linalg.qr(rng.normal(size=(size, size)))[0], np.zeros(size)] for _ in range(n_starts))
    trials = [descend(start, few, 1e-4).x for start in starts]
    best = descend(min(trials, key=lambda trial: loss(trial, inputs)[0]), inputs, 1e-7)
    return best.x.reshape(size, size + 1)[:, :-1] @ sphering, bool(np.abs(best.jac).max() < 1e-5)
