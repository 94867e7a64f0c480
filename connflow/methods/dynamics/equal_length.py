"""Giving every run the same amount of data, for estimates that depend on how much there is."""

from dataclasses import replace
from typing import Any

import numpy as np

from connflow.errors import Excluded
from connflow.methods.dynamics.series import TimedSignals


def first_seconds(timeseries: Any, repetition_time: float | None, duration: float | None) -> TimedSignals:
    """The run up to its first `duration` seconds of kept volumes; all of it for None."""
    run = TimedSignals.of(timeseries, repetition_time)
    if duration is None:
        return run
    volumes, needed = np.flatnonzero(run.kept), max(round(duration / run.repetition_time), 2)
    if len(volumes) < needed:
        raise Excluded(
            f"The run has {len(volumes) * run.repetition_time:g} s of usable data, but duration is {duration:g} s; "
            "lower duration, or do without this run."
        )
    end, source = volumes[needed - 1] + 1, run.source
    cut = replace(source, values=source.values[:end], labels={"region": source.columns})
    return TimedSignals.of(cut, run.repetition_time)


def describe_duration(duration: float | None) -> str:
    return f" Only the first {duration:g} s of usable data of each run were used." if duration else ""
