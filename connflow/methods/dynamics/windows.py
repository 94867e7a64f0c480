"""Correlation in sliding windows."""

import warnings
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge, Gt, Le

from connflow.errors import Excluded, InputError
from connflow.labeled import Array, LabeledArray, as_labeled
from connflow.methods.denoiser import Denoiser
from connflow.methods.dynamics.cleaning import Cleaner
from connflow.methods.dynamics.series import TimedSignals
from connflow.methods.dynamics.sparse_windows import WindowSolver, choose_alpha
from connflow.methods.dynamics.tapers import FEWEST_VOLUMES, Tapers, count_windows, tapers_for
from connflow.methods.filters import check_band
from connflow.methods.threads import one_blas_thread
from connflow.parameters import Fraction, Method, NonNegative

_FEWEST_DEGREES = 10
#: Seconds over which BOLD is autocorrelated.
_MEMORY = 10
#: The variance of z goes as 1 / (n - 3), which for the usual n of a window is about n to this negative power.
_STEEPNESS = 1.3


class SlidingWindow(Method):
    """Correlation in tapered, overlapping windows, and how much each edge varies over time.

    The workflow first applies `high_pass`, `low_pass`, `despike` and `detrend`. In Python, `clean` does that, and
    `compute` never filters.
    """

    length: Annotated[float, Gt(0), Le(3600)] = 44.0
    """Of a window, in seconds. It is rounded to whole volumes."""
    taper_sigma: Annotated[float, Ge(0), Le(600)] = 6.0
    """SD of the Gaussian that softens a window's ends, in seconds; 0 gives a plain box."""
    step: Annotated[float, Ge(0.01)] | None = None
    """Seconds from one window to the next; it need not be whole volumes. By default one volume."""
    weighting: Literal["weighted", "gift", "gift_masked"] = "weighted"
    """A true weighted correlation; or, to reproduce published work, GIFT's: the taper multiplies the signals and
    wraps around the run. "gift_masked" is GIFT's with its window masking on."""
    min_kept: Fraction = 0.7
    """A window is missing if a smaller share of its volumes is left after censoring."""
    high_pass: NonNegative | Literal["auto"] = "auto"
    """Frequencies below this are removed first, in hertz. "auto" is one cycle per window, and 0 is none."""
    high_pass_by: Literal["regression", "butterworth"] = "regression"
    """Regress out slow cosines together with the confounds, or filter signals and confounds as GIFT does."""
    low_pass: NonNegative | None = None
    """Cut-off of a fifth-order Butterworth filter, in hertz. GIFT has 0.15."""
    despike: bool | Literal["gift"] = False
    """Squash values beyond 3 robust SD. "gift" is GIFT's 9-point rule, which can alter a tenth of all values."""
    detrend: Annotated[int, Ge(0), Le(3)] = 0
    """GIFT's levels: 0 removes the mean, 1 a ramp too, 2 one cycle per run too, and 3 two cycles too."""
    alpha: Annotated[float, Ge(1e-4), Le(10)] | Literal["cv"] | None = None
    """L1 penalty on each window's precision matrix. "cv" chooses it for each run; by default there is none."""
    kind: Literal["correlation", "partial_correlation"] = "correlation"
    """What is estimated in a window. Partial correlation needs `alpha`."""

    def _check_together(self) -> None:
        if self.kind != "correlation" and self.alpha is None:
            raise InputError("kind: a window has too few volumes for partial correlations; set alpha too.")
        if self.low_pass and self.cutoff >= self.low_pass:
            raise InputError(f"high_pass: {self.cutoff:.3g} Hz must be below low_pass, {self.low_pass} Hz.")

    @property
    def cutoff(self) -> float:
        """Of the high-pass, in hertz."""
        return 1 / self.length if self.high_pass == "auto" else float(self.high_pass)

    @property
    def windowing(self) -> dict[str, Any]:
        """The settings that windows must share to be compared."""
        return {key: value for key, value in self.settings().items() if key not in ("step", "min_kept")}

    def cleaner(self, run: TimedSignals, design: Any) -> Cleaner:
        self._width(run)
        check_band((self.cutoff, self.low_pass), run.repetition_time)
        table = None if design is None else as_labeled(design, ("volume", "confound"))
        earlier, by_filter = Denoiser.of(run.source, table, run.repetition_time), self.high_pass_by == "butterworth"
        band = (self.cutoff or None) if by_filter else None, self.low_pass or None
        cleaner = Cleaner(earlier, self.detrend, self.despike, None if by_filter else self.cutoff, band)
        if (degrees := len(cleaner.times) - cleaner.nuisance.shape[1]) < _FEWEST_DEGREES:
            raise Excluded(
                f"Only {degrees} degrees of freedom are left in {len(cleaner.times)} kept volumes once the confounds "
                f"and frequencies below {self.cutoff:.3g} Hz are removed; {_FEWEST_DEGREES} are needed."
            )
        return cleaner

    @one_blas_thread()
    def clean(self, timeseries: Any, *, repetition_time: float | None = None, design: Any = None) -> LabeledArray:
        """Despike and filter volumes x regions. `design` has the confounds that were regressed out of them."""
        self.check_parameters()
        run = TimedSignals.of(timeseries, repetition_time)
        part = np.ix_(run.kept, run.usable)
        given, values = run.source.values[part], np.full(run.source.shape, np.nan)
        cleaned = self.cleaner(run, design).apply(given)
        # What is left of a signal that was all drift is rounding error.
        values[part] = np.where(cleaned.std(axis=0) > 1e-10 * given.std(axis=0), cleaned, np.nan)
        about = run.source.inherited() | {"RepetitionTime": run.repetition_time, "CleanedForWindows": True}
        return LabeledArray(values, run.source.axes, run.source.labels, about)

    @one_blas_thread()
    def compute(self, timeseries: Any, *, repetition_time: float | None = None, dtype: Any = float) -> LabeledArray:
        """Windows x edges of Fisher z, in the order of `numpy.triu_indices`. Rows of NaN in the signals are censored.

        Raises `Excluded` if the run has no window.
        """
        self.check_parameters()
        run = TimedSignals.of(timeseries, repetition_time)
        asked = self.low_pass or self.despike or self.detrend or self.high_pass not in ("auto", 0)
        if asked and not run.source.metadata.get("CleanedForWindows"):
            warnings.warn("compute never filters or despikes; give it the result of clean.", stacklevel=3)
        return self.slide(run, dtype)

    def slide(self, run: TimedSignals, dtype: Any) -> LabeledArray:
        """`compute` without its checks."""
        seconds, width = run.repetition_time, self._width(run)
        step = self.step or seconds
        values = run.allocate(count_windows(len(run.kept), width, step / seconds, self.weighting), dtype)
        shape = width, self.taper_sigma / seconds, step / seconds, self.weighting, self.min_kept
        tapers = tapers_for(run.kept.tobytes(), *shape)
        missing = tapers.missing | _correlate(run, tapers, values, self.weighting != "weighted")
        if missing.all():
            raise Excluded(
                f"No window of {self.length:g} s has {self.min_kept:.0%} of its volumes left, with signals that vary; "
                "shorten the window or lower min_kept."
            )
        about: dict[str, Any] = {
            "Scale": "fisher_z",
            "RelationshipMeasure": f"windowed {self.kind.replace('_', ' ')}",
            "Windowing": self.windowing,
            "SpreadShrinkage": tapers.shrinkage,
            "Notes": ["Some windows are missing, for too few kept volumes."] * bool(missing.any()),
        }
        if not run.kept.all():
            about["SpreadShrinkage"] *= _noise_of_gaps(
                run, tapers, tapers_for(np.ones_like(run.kept).tobytes(), *shape)
            )
        if self.alpha is not None:
            about |= self._regularise(run, tapers, values, missing, about["Notes"])
        start, length = tapers.first_middle * seconds, tapers.width * seconds
        return run.as_windows(values, missing, start=start, step=step, length=length, **about)

    def _width(self, run: TimedSignals) -> int:
        seconds = run.repetition_time
        if (width := int(self.length / seconds + 0.5 + 1e-9)) < FEWEST_VOLUMES:
            raise InputError(
                f"length is {self.length:g} s, which at a repetition time of {seconds:g} s is under {FEWEST_VOLUMES} "
                "volumes; give a longer one, in seconds."
            )
        if not count_windows(len(run.kept), width, 1, self.weighting) or run.kept.sum() < self.min_kept * width:
            raise Excluded(
                f"The run has {run.kept.sum() * seconds:g} s of usable data but length is {self.length:g} s; "
                "shorten the window to use it."
            )
        return width

    def _regularise(
        self, run: TimedSignals, tapers: Tapers, values: Array, missing: Array, notes: list[str]
    ) -> dict[str, Any]:
        alpha = self.alpha
        if not isinstance(alpha, float | int):
            alpha = choose_alpha(values, missing, tapers, run.filled(), run.kept, run.usable)
        solver = WindowSolver(run.usable)
        for window in np.flatnonzero(~missing):
            solver.regularise(values[window], alpha, partial=self.kind != "correlation")
        notes += ["The sparse fit of some windows did not converge; raise alpha."] * (not solver.converged)
        return {"WindowAlpha": alpha, "AlphaPerRun": self.alpha == "cv", "Converged": solver.converged}


def _noise_of_gaps(run: TimedSignals, tapers: Tapers, whole: Tapers) -> float:
    """How many times more the windows of a stationary edge vary than without censoring, by Bartlett's formula.

    A lone censored volume of smooth signals costs little, so the signals' autocorrelation has to be allowed for.
    """
    scores, kept = run.filled()[:, run.usable], run.kept
    lags = range(min(int(_MEMORY / run.repetition_time) + 1, tapers.width))
    memory = np.array(
        [
            np.vdot(scores[lag:], scores[: len(kept) - lag]) / max(int(np.sum(kept[lag:] & kept[: len(kept) - lag])), 1)
            for lag in lags
        ]
    )
    weights = (memory / memory[0]) ** 2 * np.where(lags, 2, 1)
    degrees = [1 / (weights @ each.lag_products(len(lags))) for each in (whole, tapers)]
    return float(np.sqrt(degrees[0] / degrees[1]) ** _STEEPNESS)


def _correlate(run: TimedSignals, tapers: Tapers, out: Array, gift: bool) -> Array:
    """Fill `out` with Fisher z. Returns the windows in which a usable region does not vary."""
    from connflow.methods.dynamics.window_kernels import correlate, means_and_scales

    signals = run.filled(standardise=not gift)[tapers.volumes]
    means, scales = means_and_scales(signals, tapers.firsts, tapers.of_products, tapers.of_means)
    if gift:
        scales /= np.sqrt(1 + 1e-8)  # how GIFT keeps its z finite
    correlate(signals, tapers.firsts, tapers.of_products, means, scales, out)
    return np.asarray((scales[: len(out), run.usable] == 0).any(axis=1))
