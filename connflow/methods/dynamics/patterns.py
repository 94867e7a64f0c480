"""Linear patterns of connectivity, which a window can hold several of at once."""

import numpy as np

from connflow.errors import InputError
from connflow.labeled import Array
from connflow.methods.dynamics.rows import Rows
from connflow.methods.infomax import infomax

#: Both products of a Lanczos step are taken while so many values are in the cache.
_CACHED_VALUES = 2**17


def principal_axes(rows: Rows, mean: Array, count: int) -> Array:
    """Count x edges, by falling variance. Lanczos needs only passes over the rows, and no centred copy of them."""
    from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

    size, dtype = rows.values.shape[1], rows.values.dtype

    def scatter(vector: Array) -> Array:
        total, level, direction = np.zeros(size), mean @ vector, vector.astype(dtype)
        for span in rows.spans(max(_CACHED_VALUES // size, 8)):
            scores = rows.values[span] @ direction - dtype.type(level)
            total += scores @ rows.values[span]
        return total

    too_few = InputError(f"n_patterns: these windows do not vary in {count} independent ways; ask for fewer.")
    if count >= min(size, len(rows)):
        raise too_few
    start, precision = np.random.default_rng(0).normal(size=size), float(np.finfo(dtype).eps)
    try:
        values, vectors = eigsh(LinearOperator((size, size), scatter, dtype=float), count, v0=start, tol=10 * precision)
    except ArpackError:
        raise too_few from None
    if values[0] <= 100 * precision * (values[-1] + precision * len(rows) * mean @ mean):
        raise too_few
    return vectors.T[::-1]


def linear_patterns(rows: Rows, mean: Array, basis: str, count: int, n_starts: int, seed: int) -> tuple[Array, bool]:
    """Count x edges, by falling variance and with positive skew; and whether the ICA converged."""
    patterns, converged = principal_axes(rows, mean, count), True
    axes = patterns.T.astype(rows.values.dtype)
    scores = np.concatenate([rows.values[span] @ axes for span in rows.spans()]) - mean @ axes
    if basis == "spatial_ica":
        unmixing, converged = infomax(patterns.T, n_starts, seed)
        patterns, scores = unmixing @ patterns, scores @ np.linalg.inv(unmixing)
    elif basis == "temporal_ica":
        unmixing, converged = infomax(scores, n_starts, seed)
        patterns, scores = np.linalg.inv(unmixing).T @ patterns, scores @ unmixing.T
    order = np.argsort(-scores.std(axis=0) * np.linalg.norm(patterns, axis=1))
    return (patterns * np.where(np.sum(patterns**3, axis=1, keepdims=True) < 0, -1, 1))[order], converged
