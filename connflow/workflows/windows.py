"""Sliding windows."""

from collections.abc import Iterator
from typing import Any

from connflow.interfaces.windows import EstimateWindows
from connflow.methods.dynamics.windows import SlidingWindow
from connflow.workflows.engine import Step, wrap

_TRENDS = (
    "",
    "A linear trend was",
    "A linear trend and one cycle per run were",
    "A linear trend and up to two cycles per run were",
)


def init_windows_wf(method: SlidingWindow, *, name: str = "windows_wf") -> Any:
    """One run's connectivity in sliding windows, after removing frequencies that are too slow for them.

    Inputs
    ------
    timeseries, design
        Denoised regional signals, and the confounds that were regressed out of them, if any.
    repetition_time
        In seconds; needed only for signals that connflow has not denoised.

    Outputs
    -------
    variability
        Regions x regions: each edge's standard deviation over time.
    windows
        Windows x edges.
    """
    estimate = Step(
        EstimateWindows(**method.settings()), name="estimate", seconds=5 if method.alpha else 0.3, mem_gb=0.5
    )
    prose = " ".join([*_cleaning(method), *_windows(method)])
    return wrap(name, estimate, ["timeseries", "design", "repetition_time"], ["variability", "windows"], prose)


def _cleaning(method: SlidingWindow) -> Iterator[str]:
    by_filter = method.high_pass_by == "butterworth"
    if method.detrend:
        yield f"{_TRENDS[method.detrend]} removed from the signals."
    if method.cutoff and not by_filter:
        why = ", or one cycle per window [@leonardi2015]," * (method.high_pass == "auto")
        yield f"Frequencies below {method.cutoff:.3g} Hz{why} were regressed out as cosines, along with any confounds."
    if method.despike == "gift":
        yield "As in GIFT, values over 2.5 SD from a 9-point mean were replaced by it."
    elif method.despike:
        yield "Values beyond 3 robust SD were squashed to at most 4."
    cutoffs = {"above": method.cutoff * by_filter, "below": method.low_pass}
    if band := " and ".join(f"{side} {hertz:.3g} Hz" for side, hertz in cutoffs.items() if hertz):
        yield f"A zero-phase Butterworth filter of order 5 kept frequencies {band}, in signals and confounds alike."


def _windows(method: SlidingWindow) -> Iterator[str]:
    shape = f"tapered by a Gaussian with an SD of {method.taper_sigma:g} s" if method.taper_sigma else "without a taper"
    step = f"{method.step:g} s" if method.step else "one volume"
    yield f"Connectivity was estimated in windows of {method.length:g} s, {shape}, in steps of {step} [@allen2014]."
    if method.weighting == "weighted":
        yield "Each estimate was the Fisher z of a weighted correlation, in which censored volumes had no weight."
    else:
        masking = ", with its masking" * (method.weighting == "gift_masked")
        yield f"As in GIFT{masking}, the taper multiplied the signals and wrapped around the run; r became Fisher z."
    if method.alpha:
        penalty = (
            "chosen for each run on volumes outside the window" if method.alpha == "cv" else f"of {method.alpha:g}"
        )
        yield (
            f"The {method.kind.replace('_', ' ')}s were those of the graphical lasso [@friedman2008], with a penalty "
            f"{penalty}."
        )
    yield f"Windows with under {method.min_kept:.0%} of their volumes left were treated as missing."
    yield "An edge's variability was its SD over windows, corrected for their overlap and the length of the run."
