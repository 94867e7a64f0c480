"""Denoising regional signals."""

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
    strategy, sentences = method.definition, []
    if method.dummy_scans == "auto":
        sentences.append("Opening volumes flagged as not in steady state were dropped.")
    elif method.dummy_scans:
        sentences.append(f"The first {method.dummy_scans} volumes were dropped.")
    rules = [f"a framewise displacement above {method.motion_limit:g} mm"] * bool(method.motion_limit)
    rules += [f"a standardised DVARS above {strategy.dvars_thresh}"] * bool(strategy.dvars_thresh)
    if rules:
        short = f", as were stretches of fewer than {strategy.shortest_stretch} remaining volumes"
        sentences.append(
            f"Volumes with {' or '.join(rules)} were censored [@power2012]{short * (strategy.shortest_stretch > 1)}."
        )
    both = "signals and regressors alike" if strategy.regressors else "the signals"
    if method.detrend:
        sentences.append(f"A linear trend was removed from {both}.")
    if method.high_pass or method.low_pass:
        edges = [
            f"{word} {hertz:g} Hz" for word, hertz in (("above", method.high_pass), ("below", method.low_pass)) if hertz
        ]
        bridged = f", with censored volumes bridged by {method.interpolation} interpolation" * bool(rules)
        sentences.append(
            f"A zero-phase Butterworth filter of order {method.filter_order} kept the frequencies "
            f"{' and '.join(edges)} in {both}{bridged}."
        )
    if strategy.regressors:
        cited = f" [@{strategy.citation}]" if strategy.citation else ""
        sentences.append(
            f"With the strategy {method.name}{cited}, the following were regressed out on the kept volumes: "
            f"{strategy.regressors}."
        )
    else:
        sentences.append("No confounds were regressed out; the mean of each signal was removed.")
    if method.uses_compcor and method.compcor_source == "table":
        sentences.append("The CompCor components were those of the confounds table.")
    duration = f" or {method.min_time:g} s of kept data" * bool(method.min_time)
    sentences.append(
        f"A run with fewer than {method.min_degrees_of_freedom:g} remaining degrees of freedom{duration} was excluded."
    )
    return " ".join(sentences)
