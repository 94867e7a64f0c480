"""Each cluster's centre, kept up to date as rows change their labels."""

import numpy as np

from connflow.labeled import Array
from connflow.methods.dynamics import cluster_kernels as kernels
from connflow.methods.dynamics.rows import Rows

#: When a larger share of the rows has moved, sorting afresh is quicker.
_MANY_MOVES = 0.08
_CACHED_BYTES = 2**20
_LANES = 64


class Means:
    def __init__(self, rows: Rows, n_clusters: int, scaling: Array) -> None:
        self._rows, self._scaling, self._sums = rows, scaling, np.zeros((n_clusters, rows.values.shape[1]))

    def update(self, moved: Array, before: Array, after: Array) -> Array:
        for piece in self._rows.among(moved):
            kernels.move_sums(self._rows.values, self._scaling, moved[piece], before, after, self._sums)
        return self._sums / np.bincount(after)[:, None]


class Medians:
    """Exact, and without an index of the whole table: only a sorted band of values around each median is held."""

    def __init__(self, rows: Rows, n_clusters: int) -> None:
        shape, dtype = (n_clusters, rows.values.shape[1]), rows.values.dtype
        affordable = rows.spare_bytes // (shape[0] * shape[1] * dtype.itemsize)
        capacity = max(min(len(rows) // (8 * n_clusters), 384, affordable), 32)
        self._rows, self._bands, self._ends = rows, np.empty((*shape, capacity), dtype), np.empty((2, *shape), dtype)
        self._counts, self._below = np.zeros(shape, np.int32), np.zeros(shape, np.int32)

    def update(self, moved: Array, before: Array, after: Array) -> Array:
        state = self._bands, self._ends, self._counts, self._below
        if len(moved) > _MANY_MOVES * len(after):
            self._counts[:] = 0
        else:
            for piece in self._rows.among(moved):
                kernels.move_bands(self._rows.values, moved[piece], after, True, *state)
                kernels.move_bands(self._rows.values, moved[piece], before, False, *state)
        medians, lost = np.empty_like(self._ends[0]), np.empty(self._counts.shape[1], bool)
        for cluster, size in enumerate(np.bincount(after)):
            own = self._bands[cluster], self._counts[cluster], self._below[cluster], size, medians[cluster], lost
            kernels.read_medians(*own)
            if lost.any():
                self._fill(cluster, np.flatnonzero(after == cluster), np.flatnonzero(lost))
                kernels.read_medians(*own)
        return medians

    def _fill(self, cluster: int, members: Array, columns: Array) -> None:
        rows = self._rows
        # Each batch of columns is one more pass over a mapped file.
        room = (rows.spare_bytes if rows.mapping else _CACHED_BYTES) // (len(members) * _LANES * rows.values.itemsize)
        scratch = np.empty((min(max(room, 1), -(-len(columns) // _LANES)), len(members), _LANES), rows.values.dtype)
        for left in range(0, len(columns), len(scratch) * _LANES):
            chosen = columns[left : left + len(scratch) * _LANES]
            tiles = scratch[: -(-len(chosen) // _LANES)]
            for piece in rows.among(members):
                kernels.gather(
                    rows.values, members[piece], np.resize(chosen, tiles.size // len(members)), tiles, piece.start
                )
            bands, counts, below = (part[: len(chosen)] for part in _middles(tiles, self._bands.shape[2]))
            self._bands[cluster, chosen], self._counts[cluster, chosen], self._below[cluster, chosen] = (
                bands,
                counts,
                below,
            )
            self._ends[:, cluster, chosen] = bands[:, 0], bands[np.arange(len(chosen)), counts - 1]


def _middles(tiles: Array, capacity: int) -> tuple[Array, Array, Array]:
    """For each column of tiles x members x lanes: sorted values around its median, how many, and how many precede."""
    size, wanted = tiles.shape[1], min(3 * capacity // 5, max(tiles.shape[1] // 8, 16))
    bands = np.full((len(tiles), _LANES, capacity), np.inf, tiles.dtype)
    counts, below = np.empty((2, len(tiles), _LANES), np.int32)
    for parts in zip(tiles, bands, counts, below, strict=True):
        kernels.pick_middles(parts[0], wanted, *parts[1:])
    bands[..., : counts.max()].sort()
    # Ties and odd distributions defeat the estimate.
    tile, lane = missed = np.nonzero((below > (size - 1) // 2) | (below + counts <= size // 2) | (counts > capacity))
    counts[missed], below[missed] = width, first = min(wanted, size), max(size - wanted, 0) // 2
    bands[tile, lane, :width] = np.sort(tiles[tile, :, lane])[:, first : first + width]
    return bands.reshape(-1, capacity), counts.ravel(), below.ravel()
