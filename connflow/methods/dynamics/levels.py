"""From a window's weights to its metastate, and what a run's metastates amount to."""

import numpy as np

from connflow.labeled import Array
from connflow.methods.dynamics.sequences import visits


def signed_quartiles(weights: Array) -> Array:
    """2 x 3: of all weights from 0 up, and of the sizes of the others. A sign that never occurs borrows the other's."""
    sides = weights[weights >= 0], -weights[weights < 0]
    return np.array(
        [np.quantile(side if side.size else np.abs(weights), [0.25, 0.5, 0.75], method="hazen") for side in sides]
    )


def signed_levels(weights: Array, quartiles: Array) -> Array:
    """1 to 4, or -1 to -4. A weight that equals a quartile gets the level under it."""
    above, below = (1 + np.searchsorted(limits, np.abs(weights)) for limits in quartiles)
    return np.where(weights >= 0, above, -below)


def dynamism(levels: Array, breaks: Array) -> dict[str, float]:
    """Of windows x patterns. Steps across a gap are unknown, and are taken to be like the others."""
    from scipy.spatial.distance import pdist

    distinct, steps = np.unique(levels, axis=0), np.abs(np.diff(levels, axis=0)).sum(axis=1)[~breaks[1:]]
    scale = (len(levels) - 1) / len(steps) if len(steps) else np.nan
    return {
        "n_metastates": len(distinct),
        "n_changes": np.count_nonzero(steps) * scale,
        "span_l1": pdist(distinct, "cityblock").max(initial=0),
        "span_l2": pdist(distinct).max(initial=0),
        "total_distance": steps.sum() * scale,
    }


def occupation(levels: Array, breaks: Array) -> tuple[Array, Array, Array, Array]:
    """The distinct metastates, the most occupied first; and each one's windows, separate visits and longest stay."""
    distinct, labels, counts = np.unique(levels, axis=0, return_inverse=True, return_counts=True)
    visited, lengths = visits(labels.ravel(), breaks)
    longest, order = np.zeros(len(distinct), int), np.argsort(-counts, kind="stable")
    np.maximum.at(longest, visited, lengths)
    # Being in a metastate before a gap and after it is no evidence of having left it.
    separate = np.bincount(visits(labels.ravel(), np.zeros_like(breaks))[0])
    return distinct[order], counts[order], separate[order], longest[order]
