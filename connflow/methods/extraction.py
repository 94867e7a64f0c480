"""Regional signals from one pass over an image."""

from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any

import numpy as np
from annotated_types import Gt, Le
from scipy import sparse

from connflow.labeled import Array
from connflow.methods.regions import RegionWeights
from connflow.parameters import Fraction, Method

DEFAULT_RADIUS = 5.0


class Extraction(Method):
    """Regional signals: the mean of each parcel or sphere, or the least-squares fit of probabilistic maps.

    Voxels outside the mask, zero throughout, or not finite in some volume count as uncovered.
    """

    min_coverage: Fraction = 0.5
    """A region is n/a when less than this share of it is covered."""
    radius: Annotated[float, Gt(0), Le(50)] | None = None
    """Radius of spheres, in millimetres. By default the coordinate table's own, or 5."""

    def compute(
        self, read_blocks: Callable[[], Iterable[Array]], atlases: Sequence[RegionWeights]
    ) -> list[tuple[Array, Array]]:
        """For each atlas, its volumes x regions signals and the coverage of each region.

        `read_blocks` yields the series as volumes x voxels blocks, which may be overwritten. It is
        called once, or twice in the rare case that a voxel is finite in only some of the volumes.
        """
        self.check_parameters()
        sums, used, broken = _accumulate(read_blocks(), atlases, None)
        if (used & broken).any():
            sums, used, _ = _accumulate(read_blocks(), atlases, broken)
        return [self._finish(total, atlas, used) for total, atlas in zip(sums, atlases, strict=True)]

    def _finish(self, sums: Array, atlas: RegionWeights, used: Array) -> tuple[Array, Array]:
        weights = atlas.weights
        if sparse.issparse(weights):
            whole, mass = (abs(weights) @ np.column_stack([np.ones(len(used)), used])).T
        else:
            whole, mass = np.array([(np.abs(row).sum(), np.abs(row[used]).sum()) for row in weights]).T
        coverage = atlas.inside * np.divide(mass, whole, out=np.zeros_like(mass), where=whole > 0)
        present = mass > 0
        signals = np.full(sums.shape, np.nan)
        if atlas.unmix and present.any():
            gram = _gram(weights, used)[np.ix_(present, present)]
            scale = np.sqrt(gram.diagonal())
            inverse = np.linalg.pinv(gram / np.outer(scale, scale), 1e-12, hermitian=True)
            signals[:, present] = (sums[:, present] / scale) @ inverse / scale
        else:
            signals[:, present] = sums[:, present] / mass[present]
        signals[:, coverage < self.min_coverage - 1e-9] = np.nan
        return signals, coverage


def _gram(weights: Any, used: Array) -> Array:
    """``W W'`` over the voxels in use."""
    gram = np.zeros((weights.shape[0],) * 2)
    for start in range(0, len(used), 4096):
        part, rows = weights[:, start : start + 4096], np.arange(len(gram))
        if sparse.issparse(part):  # few maps reach any one slab
            rows = np.flatnonzero(np.bincount(part.indices))
            part = part[rows].toarray()
        part = part * used[start : start + 4096]
        gram[np.ix_(rows, rows)] += part @ part.T
    return gram


def _weighted(weights: Any, values: Array) -> Array:
    if sparse.issparse(weights):
        return weights @ values
    # BLAS copies the whole of a large operand before it starts, but takes small ones as they are.
    return sum((weights[:, at : at + 1024] @ values[at : at + 1024] for at in range(0, len(values), 1024)), np.zeros(1))


def _accumulate(
    blocks: Iterable[Array], atlases: Sequence[RegionWeights], ignored: Array | None
) -> tuple[list[Array], Array, Array]:
    """Weighted sums per atlas, the voxels that added to them, and the voxels that were ever not finite."""
    sums: list[list[Array]] = [[] for _ in atlases]
    silent = broken = None
    for block in blocks:
        if silent is None or broken is None:
            silent, broken = np.arange(block.shape[1]), np.zeros(block.shape[1], bool)
        blank: Any = np.zeros(len(block), bool)
        if not np.isfinite(block.sum()):
            gaps = ~np.isfinite(block)
            # A volume with nothing in it is a missing volume, not a fault of every voxel.
            blank = gaps.all(axis=1)
            broken |= gaps[~blank].any(axis=0)
            block[gaps] = 0
        if ignored is not None:
            block[:, ignored] = 0
        silent = silent[~block.T[silent].any(axis=1)]
        for parts, atlas in zip(sums, atlases, strict=True):
            parts.append(np.where(blank, np.nan, _weighted(atlas.weights, block.T)).T)
    assert silent is not None and broken is not None
    used = np.ones(len(broken), bool)
    used[silent] = False
    return [np.concatenate(parts) for parts in sums], used, broken
