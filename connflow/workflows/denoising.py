"""Denoising regional signals."""

from collections.abc import Iterator
from typing import Any

from connflow.interfaces.denoising import Denoise
from connflow.methods.denoising import Denoising
from connflow.workflows.engine import Step, wrap


def init_denoising_wf(method: Denoising, *, name: str = "denoising_wf") -> Any:
    """Drop, censor, filter and regress one run's regional signals.

    Inputs
    ------
    timeseries, repetition_time
        Raw signals, and their repetition time in seconds.
    confounds, compcor
        The confounds table, and components from the image, as far as the strategy needs them.
    regions, earlier_band
        Optional, for signals made elsewhere: their regions table, and the filter already applied.

    Outputs
    -------
    timeseries
        Denoised signals.
    design, raw
        The regressors, and the signals before denoising.
    """
    denoise = Step(Denoise(**method.settings()), name="denoise")
    inputs = ["timeseries", "repetition_time", "confounds", "compcor", "regions", "earlier_band"]
    return wrap(name, denoise, inputs, ["timeseries", "design", "raw"], _describe(method))


def _describe(method: Denoising) -> str:
    return " ".join([*_volumes(method), *_filtering(method), *_regression(method), _exclusion(method)])


def _volumes(method: Denoising) -> Iterator[str]:
    strategy, rules = method.definition, []
    if method.dummy_scans == "auto":
        yield "Opening volumes flagged as not in steady state were dropped."
    elif method.dummy_scans:
        yield f"The first {method.dummy_scans} volumes were dropped."
    if method.motion_limit:
        rules.append(f"a framewise displacement above {method.motion_limit:g} mm")
    if strategy.dvars_thresh:
        rules.append(f"a standardised DVARS above {strategy.dvars_thresh}")
    if rules:
        yield f"Volumes with {' or '.join(rules)} were censored [@power2012]."
    if rules and strategy.shortest_stretch > 1:
        yield f"So were stretches of fewer than {strategy.shortest_stretch} remaining volumes."


def _filtering(method: Denoising) -> Iterator[str]:
    both = "signals and regressors alike" if method.definition.regressors else "the signals"
    if method.detrend:
        yield f"A linear trend was removed from {both}."
    cutoffs = {"above": method.high_pass, "below": method.low_pass}
    if band := " and ".join(f"{side} {hertz:g} Hz" for side, hertz in cutoffs.items() if hertz):
        yield f"A zero-phase Butterworth filter of order {method.filter_order} kept frequencies {band} in {both}."
        if method.motion_limit or method.definition.dvars_thresh:
            yield f"For the filter, censored volumes were bridged by {method.interpolation} interpolation."


def _regression(method: Denoising) -> Iterator[str]:
    strategy = method.definition
    if not strategy.regressors:
        yield "No confounds were regressed out; the mean of each signal was removed."
        return
    named = f"{method.name} [@{strategy.citation}]" if strategy.citation else method.name
    yield f"With the strategy {named}, the following were regressed out on the kept volumes: {strategy.regressors}."
    if method.uses_compcor and method.compcor_source == "table":
        yield "The CompCor components were those of the confounds table."


def _exclusion(method: Denoising) -> str:
    duration = f" or {method.min_time:g} s of kept data" if method.min_time else ""
    return f"A run with fewer than {method.min_degrees_of_freedom:g} degrees of freedom{duration} left was excluded."
