"""CompCor: principal components of noise voxels (Behzadi et al. 2007)."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import numpy as np
import pandas as pd
from annotated_types import Ge, Gt, Le, Lt

from connflow.errors import InputError
from connflow.labeled import Array, LabeledArray
from connflow.parameters import Method

#: fMRIPrep's high-pass period, in seconds.
COSINE_PERIOD = 128.0
#: The input that marks each tissue.
TISSUE_MASKS = {"WM": "wm_mask", "CSF": "csf_mask"}
_PREFIXES = {"WM": "w", "CSF": "c", "combined": "a", "temporal": "t"}
_MEANS = {"WM": "white_matter", "CSF": "csf", "brain": "global_signal"}
_CHUNK_VALUES = 2**19


def cosine_drifts(n_volumes: int, repetition_time: float, n_dropped: int = 0) -> dict[str, Array]:
    """fMRIPrep's discrete cosines slower than 128 s, named as there; zero on the dropped volumes."""
    length = n_volumes - n_dropped
    count = int(2 * length * repetition_time / COSINE_PERIOD) - 1
    phase = np.pi * (np.arange(length) + 0.5) / max(length, 1)
    return {
        f"cosine{order:02d}": np.pad(np.sqrt(2 / length) * np.cos((order + 1) * phase), (n_dropped, 0))
        for order in range(count)
    }


class CompCor(Method):
    """Noise components of white matter, CSF, both together, and the most variable voxels of the brain.

    As in fMRIPrep, each voxel is freed of its mean and cosine drifts and scaled to unit variance.
    Censored volumes take no part, so that what they hold cannot reach the other volumes.
    """

    n_components: Annotated[int, Ge(1), Le(100)] = 5
    """Components kept for white matter, for CSF and for the high-variance voxels."""
    variance_explained: Annotated[float, Gt(0), Lt(1)] = 0.5
    """The combined mask keeps enough components to explain this share of its variance."""
    tissue_threshold: Annotated[float, Gt(0), Le(1)] = 0.99
    """A voxel is white matter or CSF if its probability, interpolated to the BOLD grid, reaches this."""
    temporal: bool = True
    """Whether to compute temporal CompCor, which needs every voxel of the brain."""
    high_variance_share: Annotated[float, Gt(0), Lt(1)] = 0.02
    """Temporal CompCor uses this share of voxels: the most variable after removing a quadratic trend."""

    def compute(
        self,
        timeseries: Any,
        *,
        repetition_time: float,
        tissues: Mapping[str, Array] | None = None,
        n_dropped: int = 0,
        kept: Array | None = None,
    ) -> LabeledArray:
        """A confounds table, with fMRIPrep's column names, of components, mean signals and cosines.

        `timeseries` is volumes x voxels, and need only allow ``[:, start:stop]``. `tissues` marks the
        voxels of "WM" and "CSF". Components are zero on volumes that are dropped or not `kept`.
        """
        self.check_parameters()
        n_volumes, n_voxels = timeseries.shape
        kept = (np.arange(n_volumes) >= n_dropped) & (True if kept is None else kept)
        masks = dict(tissues or {})
        columns = cosine_drifts(n_volumes, repetition_time, n_dropped)
        drifts = _basis(np.column_stack([np.ones(n_volumes), *columns.values()])[kept])
        trends = _basis(np.vander(np.linspace(-1, 1, n_volumes), 3)[kept])
        if len(masks) == 2:
            masks["overlap"] = masks["WM"] & masks["CSF"]

        grams = {name: np.zeros((kept.sum(),) * 2) for name in masks}
        means = {name: np.zeros(n_volumes) for name in (*masks, "brain")}
        counts = dict.fromkeys(means, 0)
        spread = np.full(n_voxels, np.nan)
        for voxels, chunk in _chunks(timeseries):
            values = (chunk if kept.all() else chunk[kept]).astype(float)
            usable = np.isfinite(values.sum(axis=0)) & values.any(axis=0)
            for name, members in ({"brain": usable} | {k: v[voxels] & usable for k, v in masks.items()}).items():
                means[name] += chunk.sum(axis=1, dtype=float, where=members)
                counts[name] += members.sum()
                if name in grams:
                    grams[name] += _gram(values[:, members], drifts)
            if self.temporal and len(values):
                values -= values[0].copy()
                squares = np.einsum("tv,tv->v", values, values) - np.square(trends.T @ values).sum(axis=0)
                spread[voxels] = np.where(usable, squares, np.nan)
        if "overlap" in grams:
            grams["combined"] = grams["WM"] + grams["CSF"] - grams.pop("overlap")
        if np.isfinite(spread).any():
            noisy = spread >= np.nanquantile(spread, 1 - self.high_variance_share)
            parts = (chunk[:, noisy[voxels]][kept].astype(float) for voxels, chunk in _chunks(timeseries))
            grams["temporal"] = sum((_gram(part, drifts) for part in parts), np.zeros((kept.sum(),) * 2))
            counts["temporal"] = noisy.sum()

        for name, column in _MEANS.items():
            if counts.get(name) and (name != "brain" or self.temporal):
                columns[column] = means[name] / counts[name]
        components, explained = {}, {}
        for name, gram in grams.items():
            vectors, explained[name] = self._components(gram, name)
            components[name] = [f"{_PREFIXES[name]}_comp_cor_{at:02d}" for at in range(len(vectors))]
            for column, vector in zip(components[name], vectors, strict=True):
                columns[column] = np.zeros(n_volumes)
                columns[column][kept] = vector
        voxel_counts = {name: int(count) for name, count in counts.items() if name in components}
        unused = np.flatnonzero(~kept).tolist()
        return _table(
            columns, n_volumes, components, VarianceExplained=explained, Voxels=voxel_counts, UnusedVolumes=unused
        )

    def _components(self, gram: Array, mask: str) -> tuple[Array, list[float]]:
        """The leading eigenvectors as rows, largest entry positive, and the share of variance of each."""
        if not gram.any():
            return np.empty((0, len(gram))), []
        values, vectors = np.linalg.eigh(gram)
        shares = values[::-1] / values.sum()
        enough = int(np.searchsorted(np.cumsum(shares), self.variance_explained)) + 1
        count = min(enough if mask == "combined" else self.n_components, int(np.sum(shares > 1e-12)))
        leading = vectors.T[::-1][:count]
        signs = np.sign(leading[np.arange(count), np.abs(leading).argmax(axis=1)])
        return leading * signs[:, None], shares[:count].tolist()

    def preview(self, kept: Array, tissues: list[str]) -> LabeledArray:
        """The columns that `compute` can be expected to give, filled with zeros, for checks in advance."""
        masks, means = list(tissues), list(tissues)
        if len(tissues) == 2:
            masks.append("combined")
        if self.temporal:
            masks.append("temporal")
            means.append("brain")
        components = {
            mask: [
                f"{_PREFIXES[mask]}_comp_cor_{at:02d}" for at in range(100 if mask == "combined" else self.n_components)
            ]
            for mask in masks
        }
        names = [_MEANS[name] for name in means]
        names += [name for group in components.values() for name in group]
        unused = np.flatnonzero(~kept).tolist()
        return _table(dict.fromkeys(names, np.zeros(len(kept))), len(kept), components, UnusedVolumes=unused)


def check_masks(table: LabeledArray) -> None:
    """Raise `InputError` if one of the masks behind a CompCor table gave no component."""
    if empty := [mask for mask, names in table.metadata["Components"].items() if not names]:
        raise InputError(
            f"The {empty[0]} mask holds no varying voxel of the series; check that it is in the same space, "
            "or lower tissue_threshold."
        )


def _table(columns: dict[str, Array], n_volumes: int, components: dict[str, list[str]], **more: Any) -> LabeledArray:
    values = np.array(list(columns.values())).reshape(-1, n_volumes).T
    masks = {name: mask for mask, names in components.items() for name in names}
    metadata = {"Components": components, "Masks": masks, "Source": "the image"} | more
    return LabeledArray(values, ("volume", "confound"), {"confound": pd.Index(list(columns))}, metadata)


def _chunks(timeseries: Any) -> Iterator[tuple[slice, Array]]:
    n_volumes, n_voxels = timeseries.shape
    width = max(1024, _CHUNK_VALUES // n_volumes)
    for start in range(0, n_voxels, width):
        voxels = slice(start, start + width)
        yield voxels, timeseries[:, voxels]


def _basis(columns: Array) -> Array:
    vectors, values, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, values > 1e-10 * values.max(initial=0)]


def _gram(values: Array, drifts: Array) -> Array:
    """Volumes x volumes products of the detrended, unit-norm voxels; its eigenvectors are the components."""
    residuals = values - drifts @ (drifts.T @ values)
    norms = np.linalg.norm(residuals, axis=0)
    varying = norms > 1e-10 * np.linalg.norm(values, axis=0)
    residuals = residuals[:, varying] / norms[varying]
    return residuals @ residuals.T
