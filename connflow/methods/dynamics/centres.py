"""Each cluster's centre, kept up to date as rows change their labels."""

import numpy as np

from connflow.labeled import Array
from connflow.methods.dynamics import cluster_kernels as kernels
from connflow.methods.dynamics.rows import Rows

#: When a larger share of the rows has moved, sorting afresh is quicker.
_MANY_MOVES = 0.08
_CACHED_BYTES = 2**19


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
        capacity = max(min(len(rows) // (8 * n_clusters), 384, affordable), 16)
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
        width = min(3 * self._bands.shape[2] // 4, max(len(members) // 8, 12), len(members))
        first = (len(members) - width) // 2
        # Each batch of columns is one more pass over a mapped file.
        batch = max((rows.spare_bytes if rows.mapping else _CACHED_BYTES) // (len(members) * rows.values.itemsize), 64)
        scratch = np.empty((min(batch, len(columns)), len(members)), rows.values.dtype)
        for left in range(0, len(columns), batch):
            chosen = columns[left : left + batch]
            values = scratch[: len(chosen)]
            for piece in rows.among(members):
                kernels.gather(rows.values, members[piece], chosen, values, piece.start)
            values.sort(axis=1)
            self._bands[cluster, chosen, :width] = band = values[:, first : first + width]
            self._ends[:, cluster, chosen] = band[:, 0], band[:, -1]
        self._counts[cluster, columns], self._below[cluster, columns] = width, first
