"""The loops of windowed correlation. Edges run in the order of `numpy.triu_indices`.

Weights come in blocks of successive windows: blocks x windows x volumes, with each block's first volume in `firsts`.
"""

import numpy as np

from connflow.labeled import Array
from connflow.methods.compiled import kernel

#: So many edges' products, over a block's volumes, stay in the cache.
_EDGES_PER_TILE = 128
#: Two copies of one signal would have no finite z.
_LARGEST_CORRELATION = 1 - 1e-7


@kernel
def means_and_scales(signals: Array, firsts: Array, of_products: Array, of_means: Array) -> tuple[Array, Array]:
    """Windows x regions: the mean, and 1 / SD. The latter is 0 where all that varies is rounding error."""
    n_blocks, height, span = of_means.shape
    means, scales = np.empty((n_blocks * height, signals.shape[1])), np.empty((n_blocks * height, signals.shape[1]))
    squares = signals * signals
    for block in range(n_blocks):
        windows, volumes = slice(block * height, (block + 1) * height), slice(firsts[block], firsts[block] + span)
        np.dot(of_means[block], signals[volumes], means[windows])
        np.dot(of_products[block], squares[volumes], scales[windows])
    for window in range(len(means)):
        for region in range(signals.shape[1]):
            variance = scales[window, region] - means[window, region] ** 2
            scales[window, region] = 1 / np.sqrt(variance) if variance > 1e-9 * scales[window, region] else 0.0
    return means, scales


@kernel
def correlate(signals: Array, firsts: Array, weights: Array, means: Array, scales: Array, out: Array) -> None:
    """Fill windows x edges with Fisher z. Only `out` may be single precision: sums in it would lose a high r."""
    (n_volumes, size), (n_blocks, height, span) = signals.shape, weights.shape
    room = np.empty((n_volumes + height) * (_EDGES_PER_TILE + size))
    first = start = 0
    while first < size - 1:
        last, width = first, 0
        while last < size - 1 and width < _EDGES_PER_TILE:
            last, width = last + 1, width + size - 1 - last
        products = room[: n_volumes * width].reshape(n_volumes, width)
        moments = room[n_volumes * width : (n_volumes + height) * width].reshape(height, width)
        _multiply_pairs(signals, first, last, products)
        for block in range(n_blocks):
            np.dot(weights[block], products[firsts[block] : firsts[block] + span], moments)
            top = block * height
            count = min(height, len(out) - top)
            _normalise(moments[:count], means[top:], scales[top:], first, last)
            _fisher_z(moments[:count], out[top:], start)
        first, start = last, start + width


@kernel
def _multiply_pairs(signals: Array, first: int, last: int, products: Array) -> None:
    size = np.uint64(signals.shape[1])
    for volume in range(np.uint64(len(signals))):
        at = np.uint64(0)
        for source in range(np.uint64(first), np.uint64(last)):
            value, other = signals[volume, source], source + np.uint64(1)
            for target in range(size - other):
                products[volume, at + target] = value * signals[volume, other + target]
            at += size - other


@kernel
def _normalise(moments: Array, means: Array, scales: Array, first: int, last: int) -> None:
    size = np.uint64(means.shape[1])
    for window in range(np.uint64(len(moments))):
        at = np.uint64(0)
        for source in range(np.uint64(first), np.uint64(last)):
            mean, scale, other = means[window, source], scales[window, source], source + np.uint64(1)
            for target in range(size - other):
                covariance = moments[window, at + target] - mean * means[window, other + target]
                moments[window, at + target] = covariance * scale * scales[window, other + target]
            at += size - other


@kernel
def _fisher_z(correlations: Array, out: Array, start: int) -> None:
    """arctanh in a form that vectorises; the library's would take as long as all the rest.

    With a = 1 + |r| and b = 2^k (1 - |r|) close to a, z = k log(2) / 2 + arctanh((a - b) / (a + b)), and the series of
    the last term reaches double precision in ten terms.
    """
    for window in range(np.uint64(len(correlations))):
        for edge in range(np.uint64(correlations.shape[1])):
            r = correlations[window, edge]
            size = min(abs(r), _LARGEST_CORRELATION)
            a, bits = 1 + size, np.float64(1 - size).view(np.int64)
            k = (np.float64(a).view(np.int64) - bits + 2**51) >> 52
            b = np.int64(bits + (k << 52)).view(np.float64)
            s = (a - b) / (a + b)
            q = s * s
            tail = 1 / 11 + q * (1 / 13 + q * (1 / 15 + q * (1 / 17 + q / 19)))
            z = k * 0.34657359027997264 + s * (1 + q * (1 / 3 + q * (1 / 5 + q * (1 / 7 + q * (1 / 9 + q * tail)))))
            out[window, np.uint64(start) + edge] = z if r > 0 else -z
