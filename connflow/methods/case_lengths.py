"""Comparing a case with its controls on equal amounts of data.

Shrinkage grows as a run gets shorter, and moves strong edges most, so length alone would make a case stand out.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from connflow.errors import listing
from connflow.labeled import Array, LabeledArray
from connflow.methods.estimators import shortened_metadata

#: Runs whose lengths differ by less than this factor count as equally long.
_SAME = 1.1


def _kept(signals: LabeledArray) -> Array:
    return np.flatnonzero(np.isfinite(signals.values).any(axis=1))


def matched_lengths(
    runs: Sequence[Any], ids: pd.Series, controls: Array, cases: Array, are_signals: bool
) -> tuple[pd.Series, list[str]]:
    """For each case, the number of volumes at which to compare (infinite for matrices); and remarks."""
    known = (len(_kept(run)) if are_signals else getattr(run, "metadata", {}).get("NumberOfVolumes") for run in runs)
    lengths = pd.Series(known, dtype=float).clip(lower=1)
    typical = lengths[controls].median()
    steps = np.log(lengths[cases].groupby(ids[cases], sort=False).median() / typical) / np.log(_SAME)
    if are_signals:
        # Each length costs a fit of the controls' mean, so the cases share a few.
        matched = np.round(typical * _SAME ** (2 * np.round(steps / 2).clip(upper=0)))
        cut = lengths[controls | cases].max() > matched.min() * _SAME
        return matched, ["To compare equal amounts of data, longer runs were cut to each case's n_volumes."] * int(cut)
    odd = steps.index[steps.abs() > 1]
    note = (
        f"The runs of {listing(odd)} differ in length from the controls', which can itself make edges significant. "
        "Give signals as the input, so that lengths can be matched."
    )
    return pd.Series(np.inf, steps.index), [note] * bool(len(odd))


def cropped(run: Any, length: float) -> Any:
    """The first kept volumes of a run that is clearly longer; any other as it is."""
    if np.isinf(length) or len(kept := _kept(run)) <= length * _SAME:
        return run
    metadata = shortened_metadata(run, length, len(kept))
    return LabeledArray(run.values[kept[: int(length)]], run.axes, {"region": run.columns}, metadata)
