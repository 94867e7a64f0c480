"""The Morlet transform of a run with gaps, and the smoothing that turns it into coherence (Torrence and Webster 1999).

Coefficients are computed only as densely in time as their smoothed products need, which makes low frequencies cheap.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from connflow.labeled import Array

OMEGA = 6.0
#: Frequencies per octave.
VOICES = 10
#: A boxcar 0.6 octaves wide, the Morlet wavelet's decorrelation length in scale.
_ACROSS_SCALES = np.array([0.5, 1, 1, 1, 1, 1, 0.5]) / 6
_REACH = len(_ACROSS_SCALES) // 2
#: A scale, in seconds, is this over the frequency in hertz.
_PERIODS = (OMEGA + np.sqrt(2 + OMEGA**2)) / (4 * np.pi)
#: Coefficients per scale length.
_DENSITY = 2.0
#: The mean coherence of simulated white noise, 0.333, over the ratio of expectations that `chance` computes, 0.391.
_MEAN_OF_RATIO = 0.853
#: Smoothing reaches above the band, and each wavelet has a width; both must stay under the Nyquist frequency.
HEADROOM = 2 ** (_REACH / VOICES) * (1 + 2 / OMEGA)


def frequency_grid(low: float, high: float) -> Array:
    """Hertz, falling from `high` to no less than `low`."""
    return high * 2 ** (-np.arange(int(VOICES * np.log2(high / low) + 1e-9) + 1) / VOICES)


def cone_seconds(frequency: Array | float) -> Array:
    """The time in which the power of an edge falls by a factor of e squared."""
    return np.sqrt(2) * _PERIODS / np.asarray(frequency)


@dataclass(frozen=True, eq=False)
class Morlet:
    """The wavelets of one run. Times are seconds from the start of its first volume."""

    kept: Array
    repetition_time: float
    frequencies: Array
    """From `frequency_grid`."""
    times: Array

    @cached_property
    def _volume_times(self) -> Array:
        return (np.arange(len(self.kept)) + 0.5) * self.repetition_time

    @cached_property
    def _scales(self) -> Array:
        return _PERIODS / self.frequencies[0] * 2 ** (np.arange(-_REACH, len(self.frequencies) + _REACH) / VOICES)

    @cached_property
    def _centres(self) -> list[Array]:
        """For each scale, the middles of equal pieces of the time from the first kept volume to the last."""
        volumes = np.flatnonzero(self.kept)
        start, end = volumes[0] * self.repetition_time, (volumes[-1] + 1) * self.repetition_time
        counts = np.ceil(_DENSITY * (end - start) / self._scales).astype(int)
        return [start + (np.arange(count) + 0.5) * (end - start) / count for count in counts]

    def _wavelets(self, at: int) -> Array:
        """Centres x volumes. Their squares are |W|^2 / s, up to a factor that all scales share."""
        distance = (self._volume_times - self._centres[at][:, None]) / self._scales[at]
        return self.kept * _bell(distance) * np.exp(-1j * OMEGA * distance) / self._scales[at]

    @cached_property
    def _across_time(self) -> list[Array]:
        """For each scale, times x centres."""
        return [
            (_bell((self.times[:, None] - centres) / scale) / (scale * len(centres))).astype(np.float32)
            for scale, centres in zip(self._scales, self._centres, strict=True)
        ]

    @cached_property
    def _across_scales(self) -> Array:
        rows = [np.convolve(row, _ACROSS_SCALES) for row in np.eye(len(self.frequencies))]
        return np.array(rows, np.float32)

    def transform(self, signals: Array) -> list[Array]:
        """For each scale, centres x signals."""
        return [(self._wavelets(at) @ signals).astype(np.complex64) for at in range(len(self._scales))]

    def smooth(self, products: list[Array]) -> Array:
        """From centres x columns for each scale, to frequencies x times x columns."""
        smoothed = np.empty((len(products), len(self.times), products[0].shape[1]), np.float32)
        for weights, product, out in zip(self._across_time, products, smoothed, strict=True):
            np.matmul(weights, product, out=out)
        return (self._across_scales @ smoothed.reshape(len(products), -1)).reshape(-1, *smoothed.shape[1:])

    @cached_property
    def valid(self) -> Array:
        """Frequencies x times: outside the cones of the run's ends and of gaps longer than a period, and where
        most of the wavelet lies on kept volumes."""
        volumes = np.flatnonzero(self.kept)
        starts = np.r_[-np.inf, volumes + 1] * self.repetition_time
        ends = np.r_[volumes, np.inf] * self.repetition_time
        rows = []
        for frequency in self.frequencies:
            long, cone = ends - starts > 1 / frequency, cone_seconds(frequency)
            near = (self.times[:, None] > starts[long] - cone) & (self.times[:, None] < ends[long] + cone)
            envelope = _bell((self.times[:, None] - self._volume_times) * frequency / _PERIODS)
            rows.append(~near.any(axis=1) & (envelope @ self.kept > 0.5 * envelope.sum(axis=1)))
        return np.array(rows)

    def chance(self) -> Array:
        """Frequencies x times: about the coherence of unrelated white noise.

        With K the covariance of the coefficients and w the smoothing weights, it follows w' |K|^2 w / (w' diag K)^2.
        """
        wavelets = [self._wavelets(at).astype(np.complex64) for at in range(len(self._scales))]
        weights, size = [each.astype(float) for each in self._across_time], len(wavelets)
        shared, power = np.zeros((size, size, len(self.times))), np.empty((size, len(self.times)))
        for one in range(size):
            power[one] = weights[one] @ (np.abs(wavelets[one]) ** 2).sum(axis=1)
            for other in range(one, min(one + len(_ACROSS_SCALES), size)):
                overlap = np.abs(wavelets[one] @ wavelets[other].conj().T) ** 2
                shared[one, other] = shared[other, one] = (weights[one] @ overlap * weights[other]).sum(axis=1)
        across = self._across_scales.astype(float)
        with np.errstate(invalid="ignore"):
            ratio = np.einsum("fi,fj,ijt->ft", across, across, shared, optimize=True) / (across @ power) ** 2
        return _MEAN_OF_RATIO * ratio

    def least_chance(self) -> Array:
        """For each frequency: `chance` in the middle of a long run without gaps."""
        half = 8 * self._scales[-1]
        complete = np.ones(int(2 * half / self.repetition_time), bool)
        return Morlet(complete, self.repetition_time, self.frequencies, np.array([half])).chance()[:, 0]


def _bell(distance: Array) -> Array:
    """Cut where it no longer matters: denormal numbers would make the products slow."""
    return np.exp(-0.5 * np.minimum(distance**2, 36)) * (np.abs(distance) < 6)
