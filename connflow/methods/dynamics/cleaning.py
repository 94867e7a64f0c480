"""Despiking and filtering ahead of the windows, in such a way that no confound comes back."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from connflow.labeled import Array
from connflow.methods.denoiser import Denoiser
from connflow.methods.filters import Band, bridged, butterworth
from connflow.methods.linear_model import orthonormal

BUTTERWORTH_ORDER = 5
SPIKE = 3.0
_MAD_TO_SD = 1.482602218505602


@dataclass(frozen=True, eq=False)
class Cleaner:
    """One run's cleaning, for any kept volumes x columns block."""

    earlier: Denoiser
    detrend: int
    despike: bool | str
    cosines_below: float | None
    """In hertz."""
    band: Band
    """Of the Butterworth filter."""

    @cached_property
    def times(self) -> Array:
        return np.flatnonzero(self.earlier.kept)

    @cached_property
    def _cosines(self) -> Array:
        """The slow half-cycles of the discrete cosine transform, from the first kept volume to the last."""
        span = self.times[-1] - self.times[0] + 1
        count = int(np.ceil(2 * span * self.earlier.repetition_time * (self.cosines_below or 0) - 1e-9))
        return np.cos(np.pi / span * np.outer(self.times - self.times[0] + 0.5, np.arange(count)))

    @cached_property
    def nuisance(self) -> Array:
        """Orthonormal columns that span all that is regressed out, here or by the denoising."""
        phase = 2 * np.pi * self.times / (len(self.earlier.kept) - 1)
        waves = [wave(cycles * phase) for cycles in range(1, self.detrend) for wave in (np.sin, np.cos)]
        return orthonormal(
            np.column_stack([self.earlier.removed, *[phase] * bool(self.detrend), *waves, self._cosines])
        )

    @cached_property
    def _filtered_nuisance(self) -> Array:
        confounds = self.earlier.removed[:, 1 + self.earlier.detrend :]
        return orthonormal(np.hstack([self._filter(confounds) if confounds.size else confounds, self._cosines]))

    def apply(self, values: Array) -> Array:
        values = _residuals(values, self.nuisance)
        if self.despike:
            values = self._smooth_spikes(values) if self.despike == "gift" else _squash_spikes(values)
        if any(self.band):
            values = self._filter(values)
        return _residuals(values, self._filtered_nuisance) if self.despike or any(self.band) else values

    def _filter(self, values: Array) -> Array:
        if not any(self.band):
            return values
        # The padding of MATLAB's filtfilt, which GIFT uses.
        padding = 3 * BUTTERWORTH_ORDER * sum(map(bool, self.band))
        filtered = butterworth(self._whole(values), self.band, BUTTERWORTH_ORDER, self.earlier.repetition_time, padding)
        return filtered[self.times - self.times[0]]

    def _whole(self, values: Array) -> Array:
        span = np.arange(self.times[0], self.times[-1] + 1)
        return values if len(span) == len(values) else bridged(self.times, values, span)

    def _smooth_spikes(self, values: Array) -> Array:
        """GIFT's rule: the 9-point mean replaces what is further from it than 2.5 SD of all such distances."""
        whole, at = self._whole(values), self.times - self.times[0]
        reach = np.minimum(4, np.minimum(at, len(whole) - 1 - at))
        sums = np.vstack([np.zeros(whole.shape[1]), whole.cumsum(axis=0)])
        smooth = (sums[at + reach + 1] - sums[at - reach]) / (2 * reach + 1)[:, None]
        distance = np.abs(values - smooth)
        return np.where(distance > 2.5 * distance.std(axis=0, ddof=1), smooth, values)


def _residuals(values: Array, basis: Array) -> Array:
    return values - basis @ (basis.T @ values)


def _squash_spikes(values: Array) -> Array:
    """Beyond 3 robust SD from the median, a value approaches 4 and never passes it."""
    middle = np.median(values, axis=0)
    distance = np.abs(values - middle)
    scale = _MAD_TO_SD * np.median(distance, axis=0)
    size = distance / np.where(scale > 0, scale, np.inf)
    return np.where(size > SPIKE, middle + np.sign(values - middle) * scale * (SPIKE + np.tanh(size - SPIKE)), values)
