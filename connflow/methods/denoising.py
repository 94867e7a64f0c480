"""Dropping, censoring, filtering and confound regression, in the order that keeps each from undoing another."""

from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge, Le, MinLen

from connflow.errors import Excluded, InputError, counted
from connflow.labeled import Array, LabeledArray, as_labeled
from connflow.methods.confounds import Confounds, drop_short_stretches, select_regressors
from connflow.methods.denoiser import Denoiser, quality_measures
from connflow.methods.filters import Band, check_band
from connflow.methods.strategies import STRATEGIES, Strategy, strategy_name
from connflow.parameters import Method, NonNegative

_FEW_DEGREES = 30


class Denoising(Method):
    """Drop opening volumes, censor, filter data and confounds alike, and regress on the kept volumes."""

    strategy: str = "acompcor"
    """A named strategy, or the name to give to `columns`."""
    columns: Annotated[list[str], MinLen(1)] | None = None
    """Your own list of confound columns, in place of a named strategy's. `*` and `?` match as in a shell."""
    compcor_source: Literal["auto", "table", "image"] = "auto"
    """Where CompCor components come from. "auto" takes the confounds table if it has them."""
    dummy_scans: Annotated[int, Ge(0)] | Literal["auto"] = "auto"
    """Opening volumes to drop. "auto" takes those that fMRIPrep flagged as not in steady state."""
    fd_thresh: NonNegative | None = None
    """Censor volumes whose framewise displacement exceeds this, in millimetres; 0 turns that off.
    By default the strategy's threshold, or 0.5."""
    high_pass: NonNegative | None = None
    """High-pass cut-off, in hertz. By default there is no filter beyond a strategy's cosines."""
    low_pass: NonNegative | None = None
    """Low-pass cut-off, in hertz."""
    filter_order: Annotated[int, Ge(1), Le(10)] = 2
    """Order of the Butterworth filter, which runs forwards and backwards. XCP-D uses 2 and nilearn 5."""
    interpolation: Literal["linear", "spline"] = "linear"
    """How censored volumes are bridged for the filter. Splines, as in XCP-D and nilearn, overshoot in long gaps."""
    detrend: bool = False
    """Also remove a linear trend."""
    min_time: NonNegative = 0.0
    """Exclude a run with fewer seconds of kept data than this."""
    min_degrees_of_freedom: Annotated[float, Ge(1)] = 15.0
    """Exclude a run that is left with fewer temporal degrees of freedom than this."""

    def _check_together(self) -> None:
        if self.columns is None:
            strategy_name(self.strategy)
        if self.high_pass and self.low_pass and self.high_pass >= self.low_pass:
            raise InputError(f"high_pass: {self.high_pass} Hz must be below low_pass, {self.low_pass} Hz.")

    @property
    def definition(self) -> Strategy:
        if self.columns is None:
            return STRATEGIES[strategy_name(self.strategy)]
        columns = tuple(column.casefold() for column in self.columns)
        return Strategy(f"the confounds {', '.join(self.columns)}", columns)

    @property
    def name(self) -> str:
        return self.strategy if self.columns else strategy_name(self.strategy)

    @property
    def uses_compcor(self) -> bool:
        return not Confounds().has_components_for(self.definition)

    @property
    def motion_limit(self) -> float:
        return self.definition.fd_thresh if self.fd_thresh is None else self.fd_thresh

    def needs_image(self, confounds: LabeledArray | None) -> bool:
        """Whether the CompCor components have to be computed from the image."""
        lacking = not Confounds.of(confounds).has_components_for(self.definition)
        return self.uses_compcor and (self.compcor_source == "image" or (self.compcor_source == "auto" and lacking))

    def volumes(self, confounds: LabeledArray | None, n_volumes: int) -> tuple[int, Array]:
        """The number of opening volumes to drop, and which volumes are kept."""
        table, strategy = Confounds.of(confounds), self.definition
        if confounds is not None and len(confounds.values) != n_volumes:
            raise InputError(
                f"{table.source} has {len(confounds.values)} rows but the series has {n_volumes} volumes; "
                "check that the table belongs to this run."
            )
        n_dropped = table.non_steady_volumes() if self.dummy_scans == "auto" else int(self.dummy_scans)
        n_dropped = min(n_dropped, n_volumes)
        kept = np.arange(n_volumes) >= n_dropped
        for name, limit, measure in (
            ("framewise_displacement", self.motion_limit, table.framewise_displacement()),
            ("std_dvars", strategy.dvars_thresh, table.column("std_dvars")),
        ):
            if limit and measure is not None:
                kept[0] &= not measure[0] > limit
                kept[1:] &= measure[1:] <= limit
            elif limit and (name == "std_dvars" or self.fd_thresh):
                raise InputError(
                    f"Censoring at {limit} needs {name}, but "
                    + (f"{table.source} has no such column" if table.source else "there is no confounds table")
                    + "; supply it, or do without that censoring."
                )
        if self.motion_limit or strategy.dvars_thresh:
            kept = drop_short_stretches(kept, strategy.shortest_stretch)
        return n_dropped, kept

    def prepare(
        self,
        n_volumes: int,
        *,
        repetition_time: float,
        confounds: LabeledArray | None = None,
        compcor: LabeledArray | None = None,
        missing: Array | None = None,
    ) -> Denoiser:
        """Work out a run's denoising. `compcor` is what `CompCor` gave; `missing` marks empty volumes."""
        self.check_parameters()
        if not repetition_time > 0:
            raise InputError(f"repetition_time is {repetition_time}; give it in seconds.")
        band = self.high_pass or None, self.low_pass or None
        check_band(band, repetition_time)
        n_dropped, kept = self.volumes(confounds, n_volumes)
        from_image = self.needs_image(confounds)
        if from_image and compcor and compcor.metadata.get("UnusedVolumes") != np.flatnonzero(~kept).tolist():
            raise InputError(
                f"The strategy {self.name} keeps other volumes than CompCor was computed on. Give the strategies "
                "that take components from the image the same fd_thresh and dummy_scans, or run them one at a time."
            )
        if missing is not None:
            kept &= ~missing
        table = Confounds.of(confounds).with_image(Confounds.of(compcor), kept, replace_components=from_image)
        regressors, notes = select_regressors(self.definition, table, n_volumes, repetition_time, n_dropped)
        for name, values in regressors.items():
            if len(gaps := np.flatnonzero(kept & ~np.isfinite(values))):
                raise InputError(
                    f"{table.source}: column '{name}' has no value for volume {gaps[0] + 1}; fill it in, "
                    "or choose a strategy without it."
                )
        source = None if not self.uses_compcor else "image" if from_image else "table"
        return Denoiser(
            regressors, kept, n_dropped, repetition_time, band, self.filter_order, self.detrend,
            self.interpolation, source, notes,
        )  # fmt: skip

    def compute(
        self,
        timeseries: Any,
        *,
        repetition_time: float,
        confounds: Any = None,
        compcor: LabeledArray | None = None,
        earlier_band: Band = (None, None),
    ) -> LabeledArray:
        """Denoise volumes x regions. Raises `Excluded` if too little is left."""
        signals = as_labeled(timeseries, ("volume", "region"))
        table = None if confounds is None else as_labeled(confounds, ("volume", "confound"))
        denoised, _ = self.denoise(signals, repetition_time, table, compcor, earlier_band)
        if "Excluded" in denoised.metadata:
            raise Excluded(denoised.metadata["Excluded"])
        return denoised

    def denoise(
        self,
        signals: LabeledArray,
        repetition_time: float,
        confounds: LabeledArray | None,
        compcor: LabeledArray | None,
        earlier_band: Band,
    ) -> tuple[LabeledArray, Denoiser]:
        """Like `compute`, but an exclusion is left in the metadata, beside the measures that explain it."""
        # Some pipelines write zeros for a censored volume; left in, one such row would correlate everything.
        empty = np.count_nonzero(np.nan_to_num(signals.values), axis=1) == 0
        denoiser = self.prepare(
            len(empty),
            repetition_time=repetition_time,
            confounds=confounds,
            compcor=compcor,
            missing=None if empty.all() else empty,
        )
        degrees = denoiser.degrees_of_freedom(earlier_band)
        # Signals that were cleaned elsewhere have lost an unknown share, so this is only an upper bound.
        known = confounds is not None or "Coverage" in signals.metadata or any(earlier_band) or all(denoiser.band)
        reason = self.exclusion(denoiser, degrees)
        values = np.full(signals.values.shape, np.nan) if reason else denoiser.apply(signals.values)
        absent = np.isfinite(values).sum(axis=0) == 0
        if not reason and np.sum(~absent) < 2:
            raise InputError(
                f"Only {np.sum(~absent)} of {len(absent)} regions have a varying signal; check that the "
                "series is not empty and that it overlaps the atlas and the mask."
            )
        motion = Confounds.of(confounds).framewise_displacement()
        quality = quality_measures(denoiser, motion, signals.metadata.get("Coverage"))
        quality["degrees_of_freedom"] = degrees if known else None
        quality["n_missing_regions"] = None if reason else int(absent.sum())
        notes = list(denoiser.notes)
        if empty.any():
            notes.append("Volumes that hold only zeros or missing values were censored.")
        if degrees < _FEW_DEGREES and not reason:
            notes.append(f"Fewer than {_FEW_DEGREES} degrees of freedom are left.")
        metadata = signals.inherited() | {
            "RepetitionTime": repetition_time,
            "SamplingFrequency": 1 / repetition_time,
            "Strategy": self.name,
            "DegreesOfFreedom": quality["degrees_of_freedom"],
            "ConfoundRegressors": list(denoiser.regressors),
            "CompCorSource": denoiser.compcor_source,
            "Filter": dict(zip(("HighPass", "LowPass"), denoiser.band, strict=True)),
            "FilterOrder": self.filter_order,
            "Interpolation": self.interpolation,
            "Detrend": self.detrend,
            "FramewiseDisplacementThreshold": None if motion is None else self.motion_limit or None,
            "FramewiseDisplacement": None if motion is None else np.nan_to_num(motion).round(4).tolist(),
            "CensoredVolumes": (np.flatnonzero(~denoiser.kept)[denoiser.n_dropped :]).tolist(),
            "MissingRegions": [] if reason else list(signals.columns[absent]),
            "Quality": quality,
            "Notes": notes,
        }
        if reason:
            metadata["Excluded"] = reason
        return LabeledArray(values, signals.axes, signals.labels, metadata), denoiser

    def exclusion(self, denoiser: Denoiser, degrees: float) -> str | None:
        """Why a run with this denoising and these degrees of freedom is left out, or None."""
        n_kept = int(denoiser.kept.sum())
        seconds = n_kept * denoiser.repetition_time
        if seconds < self.min_time:
            return f"Only {seconds:g} s of usable data are left, but min_time is {self.min_time:g} s."
        if degrees >= self.min_degrees_of_freedom:
            return None
        high, low = denoiser.band
        passband = f", filtered to {high or 0:g}-{low or 0.5 / denoiser.repetition_time:.3g} Hz" if high or low else ""
        return (
            f"Only {degrees:.1f} degrees of freedom are left ({n_kept} of {len(denoiser.kept)} volumes kept"
            f"{passband}, less {counted(len(denoiser.regressors), 'regressor')}); "
            f"{self.min_degrees_of_freedom:g} are needed."
        )
