"""What a run's sequence of states amounts to. `breaks` marks the windows that follow no other; nothing bridges them."""

import numpy as np

from connflow.labeled import Array


def visits(labels: Array, breaks: Array) -> tuple[Array, Array]:
    """The label and the number of windows of each unbroken stay."""
    starts = np.flatnonzero(np.append(True, (labels[1:] != labels[:-1]) | breaks[1:]))
    return labels[starts], np.diff(starts, append=len(labels))


def mean_dwell(labels: Array, breaks: Array, n_states: int, common: int | None) -> Array:
    """In windows, and NaN for a state that is not visited.

    The ends of a run cut stays short, and more so in a short run. So a longer run is covered with evenly spaced
    stretches of `common` windows, and a state's dwell is its mean over the stretches that visit it.
    """
    length = common or len(labels)
    totals, counts = np.zeros((2, n_states))
    n_stretches = -(-len(labels) // length) if length <= len(labels) else 0
    for first in np.linspace(0, len(labels) - length, n_stretches).round().astype(int):
        states, lengths = visits(labels[first : first + length], breaks[first : first + length])
        stays = np.bincount(states, minlength=n_states)
        totals += np.bincount(states, lengths, n_states) / np.maximum(stays, 1)
        counts += stays > 0
    return totals / np.where(counts > 0, counts, np.nan)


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
