"""One run's denoising as a linear operation, and what it says of the run's quality."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from connflow.errors import InputError
from connflow.labeled import Array, LabeledArray
from connflow.methods.filters import Band, bridged, butterworth
from connflow.methods.linear_model import orthonormal


@dataclass(frozen=True, eq=False)
class Denoiser:
    """One run's denoising, which applies to any volumes x columns block: regions or voxels."""

    regressors: dict[str, Array]
    kept: Array
    """Per volume: neither dropped nor censored."""
    n_dropped: int
    repetition_time: float
    band: Band
    filter_order: int
    detrend: bool
    interpolation: str
    compcor_source: str | None
    notes: list[str]

    @classmethod
    def of(cls, denoised: LabeledArray, design: LabeledArray | None, repetition_time: float) -> "Denoiser":
        """The denoising that gave these signals, from their metadata and their regressors."""
        about, kept = denoised.metadata, np.asarray(np.isfinite(denoised.values).any(axis=1))
        if design is None and about.get("ConfoundRegressors"):
            raise InputError(
                "These signals were denoised by regression, and filtering them alone would bring the confounds back; "
                "give their design too."
            )
        if design is not None and (len(design.values) != len(kept) or not np.isfinite(design.values[kept]).all()):
            raise InputError(
                f"The design needs a full row for each kept volume. It has {len(design.values)} rows, and the signals "
                f"have {len(kept)}; check that it belongs to this run."
            )
        regressors = {} if design is None else dict(zip(design.columns, design.values.T, strict=True))
        band = about.get("Filter", {})
        return cls(
            regressors, kept, about.get("Quality", {}).get("n_dropped", 0), repetition_time,
            (band.get("HighPass"), band.get("LowPass")), about.get("FilterOrder", 2), about.get("Detrend", False),
            about.get("Interpolation", "linear"), None, [],
        )  # fmt: skip

    @cached_property
    def removed(self) -> Array:
        """Kept volumes x everything that was regressed out, the mean included."""
        trends = np.vander(np.flatnonzero(self.kept) - len(self.kept) / 2, 1 + self.detrend)
        return np.hstack([trends, self._basis]) if self.regressors else trends

    @cached_property
    def design(self) -> Array:
        """Volumes x regressors, before any filtering."""
        return np.array(list(self.regressors.values())).reshape(-1, len(self.kept)).T

    @cached_property
    def _basis(self) -> Array:
        """Orthonormal columns that span the design on the kept volumes, once it is treated like the data."""
        design = self._condition(self.design)
        norms = np.linalg.norm(design, axis=0)
        alive = norms > 1e-12 * np.linalg.norm(self.design[self.kept], axis=0)
        return orthonormal(design[:, alive])

    def degrees_of_freedom(self, earlier: Band = (None, None)) -> float:
        """Kept volumes x 2 x TR x bandwidth, less what is regressed out. `earlier` is a filter applied before."""
        if self.kept.sum() < 2:
            return 0.0
        high = max(self.band[0] or 0, earlier[0] or 0)
        low = min(self.band[1] or np.inf, earlier[1] or np.inf, 0.5 / self.repetition_time)
        # Behind a high-pass filter the mean is outside the band, and so is not paid for again.
        rank = self._basis.shape[1] + self.detrend + (high == 0)
        return round(max(float(self.kept.sum() * 2 * self.repetition_time * (low - high) - rank), 0.0), 6)

    def apply(self, values: Array) -> Array:
        """The residuals; NaN on volumes that are not kept, and in columns that are incomplete or constant."""
        usable = np.flatnonzero(np.isfinite(values[self.kept]).all(axis=0))
        residuals = self._condition(values[:, usable])
        residuals -= self._basis @ (self._basis.T @ residuals)
        # What is left of a constant column is rounding error, which would correlate like any signal.
        size = np.abs(values[np.ix_(self.kept, usable)]).max(axis=0, initial=0)
        varying = np.abs(residuals).max(axis=0, initial=0) > 1e-10 * size
        denoised = np.full(values.shape, np.nan)
        denoised[np.ix_(self.kept, usable[varying])] = residuals[:, varying]
        return denoised

    def _condition(self, values: Array) -> Array:
        """The kept rows, detrended, filtered and centred. The other rows are never looked at."""
        times = np.flatnonzero(self.kept)
        values = values[times] - values[times].mean(axis=0)
        if self.detrend:
            ramp = (times - times.mean()) / np.linalg.norm(times - times.mean())
            values -= np.outer(ramp, ramp @ values)
        if any(self.band) and values.size:
            whole = bridged(times, values, np.arange(self.n_dropped, len(self.kept)), self.interpolation)
            values = butterworth(whole, self.band, self.filter_order, self.repetition_time)[times - self.n_dropped]
            values -= values.mean(axis=0)
        return values


#: What is measured of every run. These are covariates too.
QUALITY_MEASURES = (
    "n_volumes", "n_dropped", "n_censored", "n_kept", "seconds_kept", "n_regressors", "degrees_of_freedom",
    "mean_fd", "max_fd", "mean_coverage", "n_missing_regions",
)  # fmt: skip


def quality_measures(denoiser: Denoiser, motion: Array | None, coverage: list[float] | None) -> dict[str, Any]:
    """The measures that are known before any signal is denoised. Motion is taken before censoring."""
    n_volumes, n_kept = len(denoiser.kept), int(denoiser.kept.sum())
    moves = np.empty(0) if motion is None else motion[denoiser.n_dropped :]
    moves = moves[np.isfinite(moves)]
    return dict.fromkeys(QUALITY_MEASURES) | {
        "n_volumes": n_volumes,
        "n_dropped": denoiser.n_dropped,
        "n_censored": n_volumes - denoiser.n_dropped - n_kept,
        "n_kept": n_kept,
        "seconds_kept": round(n_kept * denoiser.repetition_time, 6),
        "n_regressors": len(denoiser.regressors),
        "mean_fd": float(moves.mean()) if len(moves) else None,
        "max_fd": float(moves.max()) if len(moves) else None,
        "mean_coverage": None if coverage is None else float(np.mean(coverage)),
    }
