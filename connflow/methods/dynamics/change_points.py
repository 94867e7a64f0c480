"""The times at which connectivity changes, by binary segmentation after Cribben et al. 2012."""

from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
from annotated_types import Ge, Gt, Le
from numpy.random import default_rng

from connflow.errors import Excluded, InputError
from connflow.labeled import Array, LabeledArray, numbered, vector_of
from connflow.methods.connectivity import Connectivity
from connflow.methods.dynamics.change_splits import independent_samples, score_splits
from connflow.methods.dynamics.equal_length import first_seconds
from connflow.methods.dynamics.series import TimedSignals
from connflow.methods.graphical_lasso import Alpha
from connflow.methods.threads import one_blas_thread
from connflow.parameters import Method, Positive, Seed

_FEWEST_SAMPLES = 4


class Segmentation(NamedTuple):
    measures: LabeledArray
    """changes_per_minute of kept data; and with `duration`, change_z: the best split against the surrogates'."""
    segments: LabeledArray
    """Segments x (onset, duration, n_volumes, p), in seconds; p is of the change at the onset, and NaN at first."""
    matrices: LabeledArray
    """Segments x regions x regions."""


class ChangePoints(Method):
    """Cut a run where its covariance changes by more than in stationary signals with the same cross-spectrum.

    The best split is tested, and if it holds, so are the best splits of its two sides.
    """

    min_length: Positive = 60.0
    """The shortest segment, in seconds of kept volumes."""
    resolution: Positive = 6.0
    """Changes are sought in means over this many seconds. The test needs it near or above 1 / (2 x the low-pass
    cut-off); shorten it only for signals that are not low-passed."""
    n_components: Annotated[int, Ge(2), Le(50)] = 12
    """Changes are sought in this many principal components of the stretch that is to be split, as a segment is too
    short for the covariance of many regions. More can find changes in smaller networks."""
    significance: Annotated[float, Gt(0), Le(0.5)] = 0.05
    """The chance of finding any change in a run that has none."""
    n_surrogates: Annotated[int, Ge(19), Le(1_000_000)] = 999
    """Phase-randomised copies for each test."""
    alpha: Alpha | None = None
    """Give each segment's partial correlations by the graphical lasso at this penalty, not its correlations.
    It does not move the changes."""
    duration: Positive | None = None
    """Use this many seconds of each run's kept volumes, and exclude shorter runs. Changes are easier to find in
    longer runs, so set it if lengths differ."""
    random_state: Seed = 0
    """Seeds the surrogates."""

    def _check_together(self) -> None:
        if self.significance * (self.n_surrogates + 1) < 1:
            raise InputError(
                f"n_surrogates: {self.n_surrogates} can never give a p of {self.significance:g}; "
                f"use at least {np.ceil(1 / self.significance) - 1:.0f}."
            )
        if self.duration and self.duration < 2 * self.min_length:
            raise InputError(f"duration: {self.duration:g} s cannot hold two segments of {self.min_length:g} s.")

    @one_blas_thread()
    def compute(self, timeseries: Any, *, repetition_time: float | None = None) -> Segmentation:
        """Volumes x regions in. Empty rows are skipped; a constant region gives NaN."""
        self.check_parameters()
        run = first_seconds(timeseries, repetition_time, self.duration)
        size, shortest = self._sizes(run)
        samples, rng = independent_samples(run.filled()[:, run.usable], run.kept, size), default_rng(self.random_state)
        splits, changes, pending = [], {}, [(0, len(samples))]
        while pending:
            start, end = pending.pop()
            splits.append(score_splits(samples[start:end], shortest, self.n_components, self.n_surrogates, rng))
            # Stretches share the error rate by length, so that those without a change use no more than all of it.
            if (p := splits[-1].p * (len(samples) / (end - start))) <= self.significance:
                at = start + shortest + int(splits[-1].gains.argmax())
                changes[at * size] = p
                pending += [(low, high) for low, high in ((start, at), (at, end)) if high - low >= 2 * shortest]

        volumes, whole = np.flatnonzero(run.kept), splits[0]
        # A change that falls in a gap is put at its middle.
        between = (volumes[:-1] + volumes[1:] + 1) / 2 * run.repetition_time
        times = np.r_[volumes[0] * run.repetition_time, between, (volumes[-1] + 1) * run.repetition_time]
        bounds = np.array([0, *sorted(changes), len(volumes)])
        about = run.source.inherited() | {"Scale": "linear", "NumberOfVolumes": len(volumes)}
        p_values = np.array([changes.get(at, np.nan) for at in bounds[:-1]])
        table = [times[bounds[:-1]], np.diff(times[bounds]), np.diff(bounds), p_values]
        labels = {"segment": numbered(len(bounds) - 1), "column": pd.Index(["onset", "duration", "n_volumes", "p"])}
        evidence = {
            "NumberOfChanges": len(changes),
            "FirstSplitP": whole.p,
            "FirstSplitZ": whole.z if np.isfinite(whole.z) else None,
            "SplitTimes": times[size * (shortest + np.arange(len(whole.gains)))].tolist(),
            "SplitGains": whole.gains.round(3).tolist(),
            "GainThreshold": float(np.sort(whole.null)[-int(self.significance * (self.n_surrogates + 1))]),
        }
        measures = {"changes_per_minute": 60 * len(changes) / (len(volumes) * run.repetition_time)}
        if self.duration:  # evidence grows with length, so only then can runs be compared on it
            measures["change_z"] = whole.z
        return Segmentation(
            vector_of(measures, about | evidence),
            LabeledArray(np.column_stack(table), tuple(labels), labels, about),
            self._matrices(run, np.split(volumes, bounds[1:-1]), about),
        )

    def _sizes(self, run: TimedSignals) -> tuple[int, int]:
        """Volumes in a sample, and samples in the shortest segment."""
        size = max(int(self.resolution / run.repetition_time + 0.5), 1)
        seconds = size * run.repetition_time
        shortest = int(np.ceil(self.min_length / seconds - 1e-9))
        if shortest < _FEWEST_SAMPLES:
            raise InputError(
                f"min_length is {self.min_length:g} s, but a segment needs {_FEWEST_SAMPLES} samples of {seconds:g} s; "
                f"raise it to {_FEWEST_SAMPLES * seconds:g} s."
            )
        if run.kept.sum() < 2 * shortest * size:
            raise Excluded(
                f"The run has {run.kept.sum() * run.repetition_time:g} s of usable data, but two segments need "
                f"{2 * shortest * seconds:g} s; shorten min_length, or do without this run."
            )
        return size, shortest

    def _matrices(self, run: TimedSignals, segments: list[Array], about: dict[str, Any]) -> LabeledArray:
        method = Connectivity()
        if self.alpha is not None:
            method = Connectivity(kind="partial_correlation", estimator="graphical_lasso", alpha=self.alpha)
        signals = run.filled()
        matrices = [method.compute(signals[volumes]) for volumes in segments]
        converged = all(matrix.metadata.get("Converged", True) for matrix in matrices)
        return LabeledArray(
            np.array([matrix.values for matrix in matrices]),
            ("segment", "region", "region"),
            {"segment": numbered(len(segments)), "region": run.source.columns},
            about | {"Scale": "correlation", "RelationshipMeasure": method.measure, "Converged": converged},
        )
