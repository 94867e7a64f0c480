"""Filtering in time, for series with gaps."""

import numpy as np

from connflow.errors import InputError
from connflow.labeled import Array

#: The high-pass and low-pass cut-offs, in hertz.
Band = tuple[float | None, float | None]


def check_band(band: Band, repetition_time: float) -> None:
    nyquist = 0.5 / repetition_time
    for name, cutoff in zip(("high_pass", "low_pass"), band, strict=True):
        if cutoff and cutoff >= nyquist:
            raise InputError(
                f"{name} is {cutoff} Hz, but a repetition time of {repetition_time} s resolves only "
                f"frequencies under {nyquist:.4g} Hz (Nyquist); lower the cut-off."
            )


def bridged(times: Array, values: Array, span: Array, interpolation: str = "linear") -> Array:
    """The rows at `times`, as an unbroken series over `span`. Its ends hold the nearest known row."""
    from scipy.interpolate import CubicSpline, make_interp_spline

    curve = CubicSpline(times, values) if interpolation == "spline" else make_interp_spline(times, values, 1)
    return curve(np.clip(span, times[0], times[-1]))


def butterworth(values: Array, band: Band, order: int, repetition_time: float, padding: int | None = None) -> Array:
    """Forwards and backwards down the rows. `padding` is in volumes; by default SciPy's."""
    from scipy.signal import butter, sosfiltfilt

    high, low = band
    kind, edges = ("bandpass", band) if high and low else ("highpass", high) if high else ("lowpass", low)
    sections = butter(order, edges, kind, fs=1 / repetition_time, output="sos")
    short = len(values) <= (padding or 3 * (2 * len(sections) + 1))
    return sosfiltfilt(sections, values, axis=0, padlen=len(values) - 1 if short else padding)
