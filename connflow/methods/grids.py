"""Voxel grids, and sampling one grid at the voxels of another."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from connflow.labeled import Array

_SLAB = 2**13
_SNAP = 1e-4  # headers keep affines in float32, so equal grids differ by about this many voxels


@dataclass(frozen=True, eq=False)
class Grid:
    """A shape and its voxel-to-millimetre affine. Voxels are numbered with x fastest."""

    shape: tuple[int, ...]
    affine: Array

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    def indices(self, voxels: Array) -> Array:
        """3 x voxels."""
        rest, x = np.divmod(voxels.astype(np.int32), self.shape[0])
        z, y = np.divmod(rest, self.shape[1])
        return np.array([x, y, z], dtype=float)

    def millimetres(self, indices: Array) -> Array:
        return _transform(self.affine, indices)

    def positions(self, millimetres: Array) -> Array:
        return _transform(np.linalg.inv(self.affine), millimetres)

    def positions_in(self, other: "Grid", indices: Array) -> Array:
        """Where voxels of this grid lie in `other`, in its fractional indices."""
        return _transform(np.linalg.inv(other.affine) @ self.affine, indices)

    def nearest(self, positions: Array) -> Array:
        """The voxel that holds each position, or -1 outside the grid."""
        x, y, z = indices = np.floor(positions + 0.5).astype(np.int32)
        inside = ((indices >= 0) & (indices < np.array(self.shape, np.int32)[:, None])).all(axis=0)
        return np.where(inside, x + self.shape[0] * (y + self.shape[1] * z), -1)

    def spans(self, positions: Array) -> Array:
        """Whether positions lie between the outermost voxel centres; beyond them nothing is sampled."""
        return ((positions > -_SNAP) & (positions < np.array(self.shape)[:, None] - 1 + _SNAP)).all(axis=0)

    def interpolator(self, positions: Array) -> sparse.csr_array:
        """The positions x voxels matrix of trilinear interpolation."""
        rounded = np.rint(positions)
        positions = np.where(np.abs(positions - rounded) < _SNAP, rounded, positions)
        inside = self.spans(positions)
        lower = np.floor(positions[:, inside])
        above = (positions[:, inside] - lower).astype(np.float32)
        strides = np.array([1, self.shape[0], self.shape[0] * self.shape[1]])
        first = (strides @ lower).astype(np.int32)
        # An axis on which the grids line up needs one neighbour, not two.
        corners = list(product(*[(0, 1) if fractions.any() else (0,) for fractions in above]))
        weights = np.ones((len(corners), len(first)), np.float32)
        columns = np.empty(weights.shape, np.int32)
        for at, corner in enumerate(corners):
            for axis, step in enumerate(corner):
                weights[at] *= above[axis] if step else 1 - above[axis]
            columns[at] = np.minimum(first + int(strides @ corner), self.size - 1)
        starts = np.concatenate([[0], np.cumsum(inside) * len(corners)]).astype(np.int32)
        return sparse.csr_array((weights.T.ravel(), columns.T.ravel(), starts), (len(inside), self.size))


def _transform(affine: Array, points: Array) -> Array:
    moved = affine[:3, :3] @ points
    moved += affine[:3, 3:]
    return moved


@dataclass(frozen=True, eq=False)
class Mask:
    """The voxels of a grid that are read."""

    grid: Grid
    voxels: Array

    def positions_in(self, other: Grid) -> Array:
        return self.grid.positions_in(other, self._indices)

    @cached_property
    def _indices(self) -> Array:
        return self.grid.indices(self.voxels)

    def columns(self, voxels: Array) -> Array:
        """Each voxel's place among the mask's, or -1 if it is not one of them (or is itself -1)."""
        return self._places[voxels]

    @cached_property
    def _places(self) -> Array:
        places = np.full(self.grid.size + 1, -1, np.int32)
        places[self.voxels] = np.arange(len(self.voxels))
        return places

    def holds(self, other: Grid, indices: Array) -> Array:
        """Whether voxels of another grid have their centres in the mask."""
        return self.columns(self.grid.nearest(other.positions_in(self.grid, indices))) >= 0


def signal_voxels(volumes: Array) -> Array:
    """A generous mask from a few volumes x voxels: all that is brighter than a tenth of the brain.

    Series that were already centred have no brightness to go by; they keep every voxel that is not zero.
    """
    level = np.nan_to_num(np.median(volumes, axis=0), posinf=0, neginf=0)
    filled: Any = np.nan_to_num(volumes).any(axis=0)
    if not filled.any():
        return filled
    low, high = np.percentile(level[filled], [10, 98])
    return filled if low < -0.1 * high else level > 0.1 * high


class Resampler:
    """Trilinear interpolation of flat volumes on `source` at the voxels of a mask.

    It works slab by slab: small matrices are quicker to build, and most slabs of a compact map are empty.
    """

    def __init__(self, mask: Mask, source: Grid) -> None:
        slabs = np.array_split(mask.voxels, max(1, len(mask.voxels) // _SLAB))
        self._matrices = [source.interpolator(Mask(mask.grid, slab).positions_in(source)) for slab in slabs]
        self._reach = [(m.indices.min(initial=source.size), m.indices.max(initial=-1) + 1) for m in self._matrices]

    def __call__(self, volume: Array, filled: Array) -> Array:
        """`filled` lists, in order, the voxels of `volume` that are not zero."""
        ends = np.searchsorted(filled, self._reach)
        return np.concatenate(
            [
                matrix @ volume if stop > start else np.zeros(matrix.shape[0], np.float32)
                for matrix, (start, stop) in zip(self._matrices, ends, strict=True)
            ]
        )
