"""What every estimator of time-varying connectivity reads and gives: one run's signals, and windows x edges."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from connflow.errors import InputError
from connflow.labeled import Array, LabeledArray, as_labeled

MOST_VALUES = 2**30


@dataclass(frozen=True, eq=False)
class TimedSignals:
    """One run, with its gaps."""

    source: LabeledArray
    repetition_time: float
    kept: Array
    """Per volume: whether it holds anything."""
    usable: Array
    """Per region: whether it is complete and varies on the kept volumes."""

    @classmethod
    def of(cls, timeseries: Any, repetition_time: float | None) -> "TimedSignals":
        """Denoised signals know their own repetition time."""
        source = as_labeled(timeseries, ("volume", "region"))
        if source.axes != ("volume", "region"):
            raise InputError(f"Expected volumes x regions, but got {' x '.join(source.axes)}; give signals.")
        seconds = source.metadata.get("RepetitionTime") if repetition_time is None else repetition_time
        if seconds is None or not 0 < seconds < np.inf:
            raise InputError(f"repetition_time is {seconds}; give it in seconds.")
        kept = np.asarray(np.isfinite(source.values).any(axis=1))
        values = source.values if kept.all() else source.values[kept]
        with np.errstate(invalid="ignore"):
            high, low = values.max(axis=0, initial=-np.inf), values.min(axis=0, initial=np.inf)
            usable = high - low > 1e-12 * np.maximum(high, -low)
        if usable.sum() < 2:
            raise InputError("Fewer than 2 regions have a complete, varying signal, so there are no edges.")
        return cls(source, float(seconds), kept, usable)

    def filled(self, *, standardise: bool = True) -> Array:
        """Volumes x all regions, with zeros in the gaps and for the regions that are not usable."""
        values = np.array(self.source.values, float, order="C")
        values[~self.kept], values[:, ~self.usable], count = 0, 0, self.kept.sum()
        if standardise:
            values -= values.sum(axis=0) / count
            values[~self.kept] = 0
            values *= np.where(self.usable, np.einsum("tr,tr->r", values, values) / count, 1) ** -0.5
        return values

    def allocate(self, n_windows: int, dtype: Any) -> Array:
        """An empty windows x edges array, in the order of `numpy.triu_indices`."""
        n_edges = len(self.usable) * (len(self.usable) - 1) // 2
        if n_windows * n_edges > MOST_VALUES:
            raise InputError(
                f"{n_windows:,} windows of {n_edges:,} edges are more than the {MOST_VALUES:,} values that one run "
                "may have; use a longer step, or fewer regions."
            )
        return np.empty((n_windows, n_edges), dtype)

    def as_windows(
        self, values: Array, missing: Array, *, start: float, step: float, length: float, **metadata: Any
    ) -> LabeledArray:
        """Label `values`, and blank the `missing` windows and the edges of unusable regions in place.

        Times are seconds from the start of the first volume; `start` is the middle of the first window. `metadata`
        must have `Scale`, `RelationshipMeasure` and `Windowing`, the settings that runs need to share.
        """
        values[missing] = np.nan
        if not self.usable.all():
            sources, targets = np.triu_indices(len(self.usable), 1)
            values[:, ~(self.usable[sources] & self.usable[targets])] = np.nan
        names, first = self.source.columns, int(self.kept.argmax())
        confounding = {"n_censored": int(np.sum(~self.kept[first:])), "repetition_time": self.repetition_time}
        if "NumberOfVolumes" in metadata:  # the estimator depends on it
            confounding["n_kept"] = metadata["NumberOfVolumes"]
        about = {
            "Confounding": confounding,
            "RepetitionTime": self.repetition_time,
            "RunDuration": len(self.kept) * self.repetition_time,
            # Two names for each edge would take nearly as much room as the values.
            "EdgeRegions": names.tolist(),
            "MissingRegions": names.to_numpy()[~self.usable].tolist(),
            "WindowStart": start,
            "WindowStep": step,
            "WindowLength": length,
            "NumberOfWindows": len(values),
            "MissingWindows": np.flatnonzero(missing).tolist(),
        }
        return LabeledArray(values, ("window", "edge"), {}, self.source.inherited() | about | metadata)


def window_times(about: dict[str, Any]) -> Array:
    """The middle of each window, in seconds, from the metadata of windows."""
    return about["WindowStart"] + about["WindowStep"] * np.arange(about["NumberOfWindows"])


def present_windows(about: dict[str, Any]) -> Array:
    present = np.ones(about["NumberOfWindows"], bool)
    present[about["MissingWindows"]] = False
    return present


def as_square(edges: Array, size: int) -> Array:
    """... x edges to ... x regions x regions, with NaN on the diagonal."""
    sources, targets = np.triu_indices(size, 1)
    matrices = np.full((*edges.shape[:-1], size, size), np.nan, edges.dtype)
    matrices[..., sources, targets] = matrices[..., targets, sources] = edges
    return matrices


def spread_over_time(values: Array) -> Array:
    """Each column's root mean square around its mean."""
    deviations = values - values.mean(axis=0)
    return np.sqrt(np.einsum("we,we->e", deviations, deviations) / len(values)).astype(float)


def variability(windows: LabeledArray) -> LabeledArray:
    """Regions x regions: each edge's standard deviation over time.

    Windows that overlap vary less around their own mean the shorter the run is. An estimator that knows by which
    factor gives it as `SpreadShrinkage`, and that is undone here.
    """
    if "EdgeRegions" not in getattr(windows, "metadata", {}):
        raise InputError("Expected one run's windows, as SlidingWindow.compute gives them.")
    about, present = windows.metadata, present_windows(windows.metadata)
    shrinkage, names = about.get("SpreadShrinkage", 1.0), pd.Index(about["EdgeRegions"])
    spread = spread_over_time(windows.values if present.all() else windows.values[present])
    metadata = windows.inherited() | {
        "Scale": "linear",
        "RelationshipMeasure": f"SD of {about['RelationshipMeasure']}",
        "SpreadShrinkage": shrinkage,
        "MissingRegions": about["MissingRegions"],
        "Notes": about.get("Notes", []),
    }
    metadata |= {key: about[key] for key in ("Converged", "AlphaPerRun", "Confounding") if key in about}
    matrix = as_square(spread / shrinkage if shrinkage and present.sum() > 1 else spread * np.nan, len(names))
    return LabeledArray(matrix, ("region", "region"), {"region": names}, metadata)
