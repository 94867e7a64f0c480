"""Infomax ICA with the logistic density, by its likelihood."""

import numpy as np

from connflow.labeled import Array


def infomax(samples: Array, n_starts: int, seed: int) -> tuple[Array, bool]:
    """The unmixing W of samples x channels that maximises  log |det W| + mean sum log logistic'(W x + b),  best of
    several starts; and whether that start converged. Sources keep the scale that this density gives them."""
    from scipy.optimize import minimize

    size, centred = samples.shape[1], samples - samples.mean(axis=0)
    values, vectors = np.linalg.eigh(centred.T @ centred / len(samples))
    sphering = vectors / np.sqrt(values) @ vectors.T
    inputs = np.vstack([sphering @ centred.T, np.ones(len(samples))])

    def loss(flat: Array) -> tuple[float, Array]:
        weights = flat.reshape(size, size + 1)
        sources = weights @ inputs
        sizes = np.abs(sources)
        gradient = np.tanh(sources / 2) @ inputs.T / len(samples)
        gradient[:, :-1] -= np.linalg.inv(weights[:, :-1]).T
        misfit = (sizes.sum() + 2 * np.log1p(np.exp(-sizes)).sum()) / len(samples)
        return misfit - np.linalg.slogdet(weights[:, :-1])[1], gradient.ravel()

    rng, options = np.random.default_rng(seed), {"maxiter": 2000, "gtol": 1e-7, "ftol": 1e-15}
    starts = (
        np.column_stack([1.7 * np.linalg.qr(rng.normal(size=(size, size)))[0], np.zeros(size)]) for _ in range(n_starts)
    )
    fits = (minimize(loss, start.ravel(), jac=True, method="L-BFGS-B", options=options) for start in starts)
    best = min(fits, key=lambda fit: round(fit.fun, 9))
    return best.x.reshape(size, size + 1)[:, :-1] @ sphering, bool(np.abs(best.jac).max() < 1e-5)
