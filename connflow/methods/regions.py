"""Atlases as weights on the voxels of a mask."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from connflow.labeled import Array, LabeledArray
from connflow.methods.grids import Grid, Mask, Resampler

_DENSE_ABOVE = 0.3
_OVERLAY_SLICES = 7


@dataclass(eq=False)
class RegionWeights:
    """How each voxel of a mask counts towards each region."""

    weights: Any
    """Regions x voxels; a sparse CSC array unless most entries are filled."""
    inside: Array
    """The share of each whole region that lies in the mask, measured on the atlas's own grid."""
    centres: Array
    """Regions x 3, in millimetres."""
    unmix: bool = False
    """Whether signals are least-squares fits of all maps at once, rather than means."""

    def touches(self) -> Array:
        """Per voxel: whether it can have any weight."""
        return (
            np.diff(self.weights.indptr) > 0 if sparse.issparse(self.weights) else np.ones(self.weights.shape[1], bool)
        )

    def narrow(self, kept: Array) -> None:
        """Keep only these voxels, among which are all that it `touches`."""
        if not kept.all():
            self.weights = self.weights[:, np.flatnonzero(kept)]


def label_weights(mask: Mask, grid: Grid, voxels: Array, regions: Array, n_regions: int) -> RegionWeights:
    """Nearest-neighbour sampling of a label image, whose `voxels` belong to the given `regions` (0-based)."""
    region_at = np.full(grid.size + 1, -1, np.int16)
    region_at[voxels] = regions
    positions = mask.positions_in(grid)
    sampled = np.where(grid.spans(positions), region_at[grid.nearest(positions)], -1)
    starts = np.concatenate([[0], np.cumsum(sampled >= 0)]).astype(np.int32)
    rows = sampled[sampled >= 0].astype(np.int32)
    weights = sparse.csc_array((np.ones(len(rows)), rows, starts), (n_regions, len(sampled)))

    indices = grid.indices(voxels)
    sizes = np.bincount(regions, minlength=n_regions)
    with np.errstate(invalid="ignore"):
        inside, *centres = (
            np.bincount(regions, values, n_regions) / sizes for values in (mask.holds(grid, indices), *indices)
        )
    return RegionWeights(weights, np.nan_to_num(inside), grid.millimetres(np.array(centres)).T)


def map_weights(mask: Mask, grid: Grid, maps: Iterable[Array], n_maps: int) -> RegionWeights:
    """Trilinear sampling of flat maps, taken one at a time so that the atlas is never whole in memory."""
    resample = Resampler(mask, grid)
    parts = np.array_split(np.arange(grid.size, dtype=np.int32), -(-grid.size // 2**14))
    held = np.concatenate([mask.holds(grid, grid.indices(part)) for part in parts])
    rows, dense, inside, centres = [], None, np.zeros(n_maps), np.full((n_maps, 3), np.nan)
    for number, volume in enumerate(maps):
        volume = np.asarray(volume, np.float32)
        voxels = np.flatnonzero(volume != 0)
        mass = np.abs(volume[voxels])
        if not np.isfinite(mass.sum()):
            volume, mass = (np.nan_to_num(values, posinf=0, neginf=0) for values in (volume, mass))
        if total := mass.sum(dtype=float):
            inside[number] = mass[held[voxels]].sum(dtype=float) / total
            centres[number] = _peak_centre(grid, voxels, mass)
        sampled = resample(volume, voxels)
        # The maps of one atlas are alike in this, and holding both forms until the last would double the memory.
        if number == 0 and np.count_nonzero(sampled) > _DENSE_ABOVE * len(sampled):
            dense = np.empty((n_maps, len(sampled)))
        if dense is None:
            columns = np.flatnonzero(sampled != 0).astype(np.int32)
            rows.append((columns, sampled[columns]))
        else:
            dense[number] = sampled
    return RegionWeights(_stack(rows, len(mask.voxels)) if dense is None else dense, inside, centres, unmix=True)


def _peak_centre(grid: Grid, voxels: Array, mass: Array) -> Array:
    """The centre of the blob around the peak: the centre of a whole bilateral map lies in neither part."""
    strong = np.flatnonzero(mass >= mass.max() / 2)
    points, mass = grid.millimetres(grid.indices(voxels[strong])), mass[strong]
    near = np.linalg.norm(points - points[:, [mass.argmax()]], axis=0) < 20
    return np.average(points[:, near], axis=1, weights=mass[near])


def _stack(rows: list[tuple[Array, Array]], n_voxels: int) -> Any:
    """Sparse regions x voxels from each region's (columns, values)."""
    starts = np.cumsum([0, *(len(columns) for columns, _ in rows)]).astype(np.int32)
    columns, values = (np.concatenate(part) for part in zip(*rows, strict=True))
    return sparse.csr_array((values, columns, starts), (len(rows), n_voxels)).tocsc().astype(float)


def sphere_weights(mask: Mask, centres: Array, radii: Array) -> RegionWeights:
    """Each sphere takes the voxels whose centres it holds, and always the voxel at its own centre."""
    grid, to_voxels = mask.grid, np.linalg.inv(mask.grid.affine)
    reach = np.ceil(radii.max() * np.linalg.norm(to_voxels[:3, :3], axis=1) + 0.5).astype(int)
    offsets = np.indices(2 * reach + 1).reshape(3, -1) - reach[:, None]
    members = []
    for centre, radius in zip(centres, radii, strict=True):
        indices = np.rint(to_voxels[:3] @ [*centre, 1])[:, None] + offsets
        distance = np.linalg.norm(grid.millimetres(indices) - centre[:, None], axis=0)
        members.append(grid.nearest(indices[:, (distance <= radius) | ~offsets.any(axis=0)]))
    spheres = np.split(mask.columns(np.concatenate(members)), np.cumsum([len(m) for m in members])[:-1])
    rows = [(columns[columns >= 0], np.ones(np.sum(columns >= 0))) for columns in spheres]
    inside = np.array([np.mean(columns >= 0) for columns in spheres])
    return RegionWeights(_stack(rows, len(mask.voxels)), inside, centres)


def overlay(mask: Mask, volume: Array, atlas: RegionWeights) -> LabeledArray:
    """Axial slices of a flat `volume`, and of the number of the region that is strongest at each voxel."""
    grid = mask.grid
    corners = grid.millimetres(grid.indices(mask.voxels[:: max(1, len(mask.voxels) // 20_000)]))
    step = np.linalg.norm(grid.affine[:3, :3], axis=0).min()
    low, high = corners.min(axis=1), corners.max(axis=1)
    x, y = (np.arange(low[axis] - 2 * step, high[axis] + 2.5 * step, step) for axis in (0, 1))
    z = np.linspace(low[2], high[2], _OVERLAY_SLICES + 2)[1:-1]
    points = np.array(np.meshgrid(z, y, x, indexing="ij"))[::-1].reshape(3, -1)
    voxels = grid.nearest(grid.positions(points))
    columns = mask.columns(voxels)

    regions = np.zeros(len(voxels))
    regions[columns >= 0] = _strongest(atlas.weights, columns[columns >= 0])

    layers = np.array([np.where(voxels >= 0, np.nan_to_num(volume[voxels]), 0), regions], np.float32)
    return LabeledArray(
        layers.reshape(2, len(z), len(y), len(x)),
        ("layer", "z", "y", "x"),
        {"layer": pd.Index(["bold", "region"])},
        {"SlicePositions": z.round(1).tolist()},
    )


def _strongest(weights: Any, columns: Array) -> Array:
    """Per column, the region (from 1) that is nearest its own peak there; 0 if none reaches a quarter of it."""
    shown = sparse.csr_array(weights[:, columns]) if sparse.issparse(weights) else weights
    best, regions = np.full(len(columns), 0.25), np.zeros(len(columns))
    for row in range(weights.shape[0]):
        if shown is weights:
            places, values = np.arange(len(columns)), weights[row, columns]
        else:
            part = slice(shown.indptr[row], shown.indptr[row + 1])
            places, values = shown.indices[part], shown.data[part]
        shares = values / (values.max(initial=0) or np.inf)
        better = shares > best[places]
        best[places[better]], regions[places[better]] = shares[better], row + 1
    return regions
