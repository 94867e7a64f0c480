"""What a run's sequence of states amounts to. `breaks` marks the windows that follow no other; nothing bridges them."""

from collections.abc import Callable

import numpy as np

from connflow.labeled import Array


def visits(labels: Array, breaks: Array) -> tuple[Array, Array]:
    """The label and the number of windows of each unbroken stay."""
    starts = np.flatnonzero(np.append(True, (labels[1:] != labels[:-1]) | breaks[1:]))
    return labels[starts], np.diff(starts, append=len(labels))


def over_stretches(measure: Callable[[Array, Array], Array], labels: Array, breaks: Array, common: int | None) -> Array:
    """The mean of a measure over those of evenly spaced stretches of `common` windows in which it is not NaN.

    The ends of a run cut stays short, and more so in a short run. Stretches make a long run like several short ones.
    """
    length = common or len(labels)
    firsts = np.linspace(0, max(len(labels) - length, 0), -(-len(labels) // length)).round().astype(int)
    values = np.array([measure(labels[first : first + length], breaks[first : first + length]) for first in firsts])
    counts = np.isfinite(values).sum(axis=0) * (length <= len(labels))
    return np.nansum(values, axis=0) / np.where(counts > 0, counts, np.nan)


def mean_dwell(labels: Array, breaks: Array, n_states: int) -> Array:
    """In windows, and NaN for a state that is not visited."""
    states, lengths = visits(labels, breaks)
    stays = np.bincount(states, minlength=n_states)
    return np.bincount(states, lengths, n_states) / np.where(stays > 0, stays, np.nan)


def count_transitions(labels: Array, breaks: Array, n_states: int) -> Array:
    """From x to, with the stays on the diagonal."""
    pairs = (labels[:-1] * n_states + labels[1:])[~breaks[1:]]
    return np.bincount(pairs, minlength=n_states**2).reshape(n_states, n_states)


def probabilities(counts: Array) -> Array:
    """Rows that sum to 1; NaN for a state that no step starts from."""
    totals = counts.sum(axis=1, keepdims=True)
    return counts / np.where(totals > 0, totals, np.nan)


def changes_per_minute(counts: Array, step: float) -> float:
    """Of the time in which a change could have been seen."""
    return float((counts.sum() - counts.trace()) / counts.sum() * 60 / step) if counts.any() else np.nan
