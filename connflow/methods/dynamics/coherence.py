"""Wavelet coherence and phase (Chang and Glover 2010)."""

from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
from annotated_types import Ge

from connflow.errors import Excluded, InputError, suggest
from connflow.labeled import Array, LabeledArray
from connflow.methods.dynamics.morlet import HEADROOM, Morlet, cone_seconds, frequency_grid
from connflow.methods.dynamics.series import TimedSignals, as_square
from connflow.methods.threads import one_blas_thread
from connflow.parameters import Method

RELATIONS = ("in_phase", "anti_phase", "leading", "lagging")
#: Frequencies x times x edges that are worked on at once.
_BLOCK = 2**18


class Coherence(NamedTuple):
    coherence: LabeledArray
    """Regions x regions: the mean over time and the band."""
    phase: LabeledArray
    """Regions x regions: the mean phase in radians, weighted by coherency; positive if the row leads the column."""
    shares: LabeledArray
    """Relations x regions x regions: the share of time and band that the row spends in each relation to the column."""
    windows: LabeledArray
    """Windows x edges: the mean over the band, at the times when all of it is valid."""


class PairCoherence(NamedTuple):
    coherence: LabeledArray
    """Times (s) x frequencies (Hz); NaN in the cone of influence."""
    phase: LabeledArray
    """Likewise, in radians; positive where the first region leads."""


class WaveletCoherence(Method):
    """How steady the phase between two regions is around each time and frequency, and which of them leads."""

    low: Annotated[float, Ge(0.001)] = 0.03
    """The lower end of the band, in hertz. The cone of influence takes 1.4 of its periods from each end of a run."""
    high: Annotated[float, Ge(0.001)] = 0.08
    """The upper end, in hertz. Frequencies fall from it in tenths of an octave. Keep the band inside any filter's."""
    step: Annotated[float, Ge(0.1)] = 4.0
    """Seconds between the times at which coherence is taken, whatever the repetition time."""
    correct_chance: bool = True
    """Near ends and gaps there is less data, and so more coherence by chance. This takes the excess out of the
    matrix and the windows, so that short or censored runs do not look more coherent."""

    def _check_together(self) -> None:
        if self.low > self.high:
            raise InputError(f"low: {self.low:g} Hz must not be above high, {self.high:g} Hz.")

    @one_blas_thread()
    def compute(self, timeseries: Any, *, repetition_time: float | None = None) -> Coherence:
        """Volumes x regions in. Empty rows carry no weight; a constant region gives NaN."""
        run, morlet = self._prepare(timeseries, repetition_time)
        valid = morlet.valid
        # Each frequency counts the same, though the cone takes more of the low ones, and more of a short run.
        weights = (valid / valid.sum(axis=1, keepdims=True) / len(valid)).astype(np.float32).ravel()
        stretch = np.ones((*valid.shape, 1), np.float32)
        if self.correct_chance:
            stretch[valid, 0] = ((1 - morlet.least_chance()[:, None]) / (1 - morlet.chance()))[valid]
        values = run.allocate(len(morlet.times), np.float32)
        sums = np.empty((6, values.shape[1]))
        for edges, real, imaginary in _coherencies(morlet, run.filled()):
            real_part, imaginary_part = real * real, imaginary * imaginary
            coherence = 1 - (1 - real_part - imaginary_part) * stretch
            values[:, edges] = coherence.mean(axis=0)
            aligned = real_part >= imaginary_part
            parts = coherence, real, imaginary, aligned, aligned & (real >= 0), ~aligned & (imaginary > 0)
            sums[:, edges] = [weights @ part.reshape(len(weights), -1).astype(np.float32, copy=False) for part in parts]

        about = {
            "Scale": "linear",
            "Band": [self.low, self.high],
            "Frequencies": morlet.frequencies.tolist(),
            "ShareValid": float(valid.mean()),
        }
        windows = run.as_windows(
            values,
            np.asarray(~valid.all(axis=0)),
            start=float(morlet.times[0]),
            step=self.step,
            length=2 * float(cone_seconds(morlet.frequencies[-1])),
            RelationshipMeasure="wavelet coherence",
            Windowing={"method": "wavelet_coherence"} | self.settings(),
            **about,
        )
        return Coherence(*_matrices(run, sums, about), windows)

    @one_blas_thread()
    def compute_pair(
        self, timeseries: Any, first: str, second: str, *, repetition_time: float | None = None
    ) -> PairCoherence:
        """The whole plane for two regions, without `correct_chance`. Unnamed columns are called "1", "2" and so on."""
        run, morlet = self._prepare(timeseries, repetition_time)
        names = run.source.columns
        for name in (first, second):
            if name not in names:
                raise InputError(f"There is no region {name!r}. {suggest(str(name), names)}")
            if not run.usable[names.get_loc(name)]:
                raise InputError(f"The region '{name}' is constant or incomplete; choose another.")
        ((_, real, imaginary),) = _coherencies(morlet, run.filled()[:, names.get_indexer([first, second])])
        coherency = np.where(morlet.valid, (real + 1j * imaginary)[..., 0], np.nan).T
        labels = {"time": pd.Index(morlet.times), "frequency": pd.Index(morlet.frequencies)}
        planes = np.abs(coherency) ** 2, np.angle(coherency)
        return PairCoherence(*(LabeledArray(plane, tuple(labels), labels, run.source.inherited()) for plane in planes))

    def _prepare(self, timeseries: Any, repetition_time: float | None) -> tuple[TimedSignals, Morlet]:
        self.check_parameters()
        run = TimedSignals.of(timeseries, repetition_time)
        if self.high > (highest := 0.5 / run.repetition_time / HEADROOM):
            raise InputError(
                f"high is {self.high:g} Hz, but with a repetition time of {run.repetition_time:g} s wavelets reach "
                f"only {np.floor(1000 * highest) / 1000:g} Hz; lower it."
            )
        times = np.arange(self.step / 2, len(run.kept) * run.repetition_time, self.step)
        morlet = Morlet(run.kept, run.repetition_time, frequency_grid(self.low, self.high), times)
        periods = morlet.valid.sum(axis=1) * self.step * morlet.frequencies
        if periods.min() < 1 or not morlet.valid.all(axis=0).any():
            worst = morlet.frequencies[periods.argmin()]
            raise Excluded(
                f"At {worst:.3g} Hz, {periods.min() / worst:.0f} s of the run lie {cone_seconds(worst):.0f} s or more "
                "from its ends and long gaps. Each frequency needs one period, and all must share some time; "
                "raise low, or do without this run."
            )
        return run, morlet


def _coherencies(morlet: Morlet, signals: Array) -> Iterator[tuple[slice, Array, Array]]:
    """Blocks of edges, with the real and imaginary parts of their coherency as frequencies x times x edges."""
    coefficients = morlet.transform(signals)
    power = morlet.smooth([np.abs(each) ** 2 for each in coefficients])
    scale = np.divide(1, np.sqrt(power), out=np.zeros_like(power), where=power > 1e-30)
    stacked, splits = np.vstack(coefficients), np.cumsum([len(each) for each in coefficients])[:-1]
    size, width, done = signals.shape[1], max(_BLOCK // morlet.valid.size, 32), 0
    for source in range(size - 1):
        for start in range(source + 1, size, width):
            targets = slice(start, start + width)
            cross = stacked[:, source, None] * stacked[:, targets].conj()
            both = scale[..., source, None] * scale[..., targets]
            smoothed = morlet.smooth(np.split(cross.view(np.float32), splits))
            yield slice(done, done + cross.shape[1]), smoothed[..., ::2] * both, smoothed[..., 1::2] * both
            done += cross.shape[1]


def _matrices(run: TimedSignals, sums: Array, about: dict[str, Any]) -> tuple[LabeledArray, LabeledArray, LabeledArray]:
    names = run.source.columns
    squares = as_square(sums, len(names))
    squares[:, ~run.usable] = squares[:, :, ~run.usable] = np.nan
    coherence, real, imaginary, aligned, in_phase, leading = squares
    below, lagging = np.tri(len(names), dtype=bool), 1 - aligned - leading
    shares = [in_phase, aligned - in_phase, np.where(below, lagging, leading), np.where(below, leading, lagging)]
    about = run.source.inherited() | about | {"MissingRegions": names[~run.usable].tolist()}

    def labelled(values: Array, measure: str, directed: bool, **leading_axes: pd.Index) -> LabeledArray:
        metadata = about | {"RelationshipMeasure": measure, "Directed": directed}
        return LabeledArray(values, (*leading_axes, "region", "region"), leading_axes | {"region": names}, metadata)

    return (
        labelled(coherence, "wavelet coherence", False),
        labelled(np.arctan2(imaginary, real) * np.where(below, -1, 1), "wavelet phase", True),
        labelled(np.clip(shares, 0, 1), "share of time in a phase relation", True, relation=pd.Index(RELATIONS)),
    )
