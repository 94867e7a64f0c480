"""Linear patterns of connectivity, which a window can hold several of at once."""

import numpy as np

from connflow.errors import InputError
from connflow.labeled import Array
from connflow.methods.dynamics.rows import Rows
from connflow.methods.infomax import infomax

#: Both products of a pass are taken while so many values are in the cache.
_CACHED_VALUES = 2**17
_SPARE_AXES = 3


def principal_axes(rows: Rows, mean: Array, count: int) -> Array:
    """Count x edges, by falling variance. Block Lanczos needs few passes over the rows, and no centred copy of them."""
    size, dtype = rows.values.shape[1], rows.values.dtype
    precision = float(np.finfo(dtype).eps)

    def scatter(vectors: Array) -> Array:
        total, levels, directions = np.zeros(vectors.shape), (vectors @ mean).astype(dtype), vectors.astype(dtype)
        for span in rows.spans(max(_CACHED_VALUES // size, 32)):
            total += (directions @ rows.values[span].T - levels[:, None]) @ rows.values[span]
        return total

    basis = images = np.empty((0, size))
    block = np.random.default_rng(0).normal(size=(min(count + _SPARE_AXES, size), size))
    while count < min(size, len(rows)):
        for _ in range(2):  # once leaves rounding error, which is all there is when the rows have a low rank
            block = np.linalg.qr((block - block @ basis.T @ basis).T)[0].T[: size - len(basis)]
        basis, images = np.vstack([basis, block]), np.vstack([images, block := scatter(block)])
        values, vectors = (part[..., : -count - 1 : -1] for part in np.linalg.eigh(basis @ images.T))
        noise = precision * (values[0] + len(rows) * mean @ mean)
        residual = np.linalg.norm(vectors.T @ images - values[:, None] * (vectors.T @ basis), axis=1).max()
        if residual <= max(precision**0.75 * values[-1], 10 * noise) or len(basis) == size:
            if values[-1] > 10 * noise:
                return vectors.T @ basis
            if len(basis) > len(block) or len(basis) == size:
                break
    raise InputError(f"n_patterns: these windows do not vary in {count} independent ways; ask for fewer.")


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
