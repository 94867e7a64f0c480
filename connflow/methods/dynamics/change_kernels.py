"""How much better two covariance matrices fit a stretch of signals than one, at each place where it could be split."""

import numpy as np

from connflow.labeled import Array
from connflow.methods.compiled import kernel


@kernel
def _add_misfit(scatter: Array, count: int, prior: float, work: Array, out: Array) -> None:
    """Add count x -log det of each covariance matrix, shrunk towards the identity."""
    size, _, lanes = scatter.shape
    factor, determinant = np.empty(lanes), np.ones(lanes)
    for i in range(size):
        for j in range(i + 1):
            ridge = prior if i == j else 0.0
            for lane in range(lanes):
                work[i, j, lane] = (scatter[i, j, lane] + ridge) / (count + prior)
    # Gaussian elimination in the lower triangle; the ridge keeps every pivot positive.
    for pivot in range(size):
        for lane in range(lanes):
            determinant[lane] *= work[pivot, pivot, lane]
        for i in range(pivot + 1, size):
            for lane in range(lanes):
                factor[lane] = work[i, pivot, lane] / work[pivot, pivot, lane]
            for j in range(pivot + 1, i + 1):
                for lane in range(lanes):
                    work[i, j, lane] -= factor[lane] * work[j, pivot, lane]
    for lane in range(lanes):
        out[lane] -= count * np.log(determinant[lane])


@kernel
def split_gains(scores: Array, shortest: int, prior: float) -> Array:
    """`scores` is samples x components x data sets, which come last for the vector units. Only directions count.

    Row k of the result is for `shortest` + k samples before the split.
    """
    n_samples, size, lanes = scores.shape
    gains, work = np.zeros((n_samples - 2 * shortest + 1, lanes)), np.empty((size, size, lanes))
    weights, whole = size / np.maximum((scores * scores).sum(axis=1), 1e-200), np.zeros(lanes)
    for backwards in range(2):
        scatter = np.zeros((size, size, lanes))
        for count in range(1, n_samples + 1):
            t = n_samples - count if backwards else count - 1
            for i in range(size):
                for j in range(i + 1):
                    for lane in range(lanes):
                        scatter[i, j, lane] += weights[t, lane] * scores[t, i, lane] * scores[t, j, lane]
            if shortest <= count <= n_samples - shortest:
                _add_misfit(scatter, count, prior, work, gains[(t if backwards else count) - shortest])
    _add_misfit(scatter, n_samples, prior, work, whole)
    return gains - whole
