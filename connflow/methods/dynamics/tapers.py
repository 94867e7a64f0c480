"""Where a run's windows lie, and how much each volume counts in them. Lengths here are in volumes."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from connflow.labeled import Array

FEWEST_VOLUMES = 4
#: Where the Gaussian is cut, in standard deviations. GIFT's has no end, but is under 1e-10 from there.
_REACH, _GIFT_REACH = 5, 6.8
_WINDOWS_PER_BLOCK = 8


@dataclass(frozen=True, eq=False)
class Tapers:
    """A window's covariance of x and y is  of_products @ (x y) - (of_means @ x) (of_means @ y).

    The weights are blocks x windows x rows; the last block is filled up with empty windows.
    """

    volumes: Array
    """The volume of each row. They repeat where windows wrap around."""
    firsts: Array
    """The row at which each block starts."""
    of_products: Array
    of_means: Array
    first_middle: float
    width: int
    missing: Array
    """Per window: whether too few of its volumes are kept."""
    shrinkage: float
    """The expected spread of a stationary edge's windows around their own mean, as a share of their true SD."""

    def lag_products(self, n_lags: int) -> Array:
        """The mean over the windows that are not missing of sum(w[t] w[t + lag]), for weights that sum to 1."""
        weights = self.of_products.reshape(-1, self.of_products.shape[2])[: len(self.missing)][~self.missing]
        weights = weights / weights.sum(axis=1, keepdims=True)
        return np.array(
            [np.sum(weights[:, lag:] * weights[:, : weights.shape[1] - lag]) for lag in range(n_lags)]
        ) / len(weights)

    def weights(self, window: int) -> Array:
        """Of each volume."""
        block, place = divmod(window, self.of_means.shape[1])
        own = self.of_means[block, place]
        return np.bincount(self.volumes[self.firsts[block] :][: len(own)], own, self.volumes.max() + 1)


def count_windows(n_volumes: int, width: int, step: float, weighting: str) -> int:
    last = n_volumes - width - (weighting != "weighted")
    return int(last / step + 1e-9) + 1 if last >= 0 else 0


@lru_cache(maxsize=32)
def tapers_for(kept_bytes: bytes, width: int, sigma: float, step: float, weighting: str, min_kept: float) -> Tapers:
    """`kept_bytes` is the mask of kept volumes. A window that starts between two volumes blends their tapers."""
    from scipy import sparse

    kept, gift = np.frombuffer(kept_bytes, bool), weighting != "weighted"
    starts = np.round(step * np.arange(count_windows(len(kept), width, step, weighting)), 9) + gift
    box = width + (width % 2) * gift
    reach = min(int(np.ceil((_GIFT_REACH if gift else _REACH) * sigma - 1e-9)), len(kept))
    whole, part = np.floor(starts).astype(int)[:, None], (starts % 1)[:, None]
    offsets = np.arange(-reach, box + reach + part.any())
    times = whole + offsets
    volumes = times % len(kept)
    # GIFT rolls a taper that is as long as the run, with its box in the middle.
    place = offsets + -(-len(kept) // 2) - box // 2 if gift else times
    inside = (place >= 0) & (place < len(kept)) & kept[volumes]

    def placed(deviation: float) -> Array:
        shape = _taper(offsets, box, deviation)
        return ((1 - part) * shape + part * _taper(offsets - 1, box, deviation)) * inside

    weights, n_kept = placed(sigma), placed(0).sum(axis=1)
    missing = n_kept < max(min_kept * box, FEWEST_VOLUMES) - 1e-9
    counts: Any = weights.sum(axis=1) if not gift else kept.sum()
    if weighting == "gift_masked":
        weights *= (weights > 1e-4) & (np.abs(volumes + 1 - whole) <= np.floor(sigma * width / 2 + 0.5) if sigma else 1)
        counts = np.count_nonzero(weights, axis=1)
    of_means = weights / np.maximum(counts, 1e-300).reshape(-1, 1)
    of_products = of_means * weights if gift else of_means
    rows = np.arange(min(times.min(), 0), max(times.max() + 1, len(kept))) if gift else np.arange(len(kept))
    height = int(np.clip(len(offsets) // (2 * step), 1, _WINDOWS_PER_BLOCK))
    blocks = _in_blocks(times - rows[0], len(rows), height, of_products, of_means)
    # The far tails, which are most of the work here, add nothing to an overlap.
    near = np.nonzero(weights[~missing] > 1e-3)
    entries = of_products[~missing][near], (near[0], volumes[~missing][near])
    shrinkage = _shrinkage(sparse.csr_array(entries)) if (~missing).sum() > 1 else 0.0
    return Tapers(rows % len(kept), *blocks, gift + box / 2, box, missing, shrinkage)


def _taper(offsets: Array, width: int, sigma: float) -> Array:
    """A box over 0 .. width - 1, convolved with a Gaussian and scaled to a peak of 1."""
    if not sigma:
        return ((offsets >= 0) & (offsets < width)).astype(float)
    gaussian = np.exp(-0.5 * (np.arange(offsets[0] - width + 1, offsets[-1] + 1) / sigma) ** 2)
    shape = np.convolve(gaussian, np.ones(width), "valid")
    return shape / shape.max()


def _in_blocks(
    rows: Array, n_rows: int, height: int, of_products: Array, of_means: Array
) -> tuple[Array, Array, Array]:
    """From windows x offsets, at these `rows`, to dense blocks that a matrix product can use."""
    tops = np.arange(0, len(rows), height)
    span = min(int((rows[np.minimum(tops + height, len(rows)) - 1, -1] - rows[tops, 0]).max()) + 1, n_rows)
    firsts = rows[tops, 0].clip(0, n_rows - span)
    windows, offsets = used = np.nonzero(of_means)
    dense = np.zeros((2, len(tops) * height, span))
    dense[:, windows, rows[windows, offsets] - firsts[windows // height]] = of_products[used], of_means[used]
    return firsts, dense[0].reshape(-1, height, span), dense[1].reshape(-1, height, span)


def _shrinkage(weights: Any) -> float:
    """Two windows' estimates correlate as their weights do. The centred sum of squares is then nearly a chi-square."""
    from scipy.special import gammaln

    unit = weights.multiply(1 / np.sqrt(weights.power(2).sum(axis=1))[:, None]).tocsr()
    overlap, count = unit @ unit.T, unit.shape[0]
    sums = overlap.sum(axis=1)
    trace = count - sums.sum() / count
    if trace < 1e-9:
        return 0.0
    degrees = trace**2 / (overlap.power(2).sum() - 2 * sums @ sums / count + (sums.sum() / count) ** 2)
    return float(np.sqrt(trace / count * 2 / degrees) * np.exp(gammaln((degrees + 1) / 2) - gammaln(degrees / 2)))
