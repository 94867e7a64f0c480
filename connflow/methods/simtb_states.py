"""True sequences of states: drawing them, summarising them, and scoring a recovered one."""

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from connflow.labeled import Array

#: Of the gamma distribution of visits. A Markov chain (shape 1) makes many visits that no window can resolve.
DWELL_SHAPE = 4


def draw_states(rng: np.random.Generator, dwells: Array, n_volumes: int, repetition_time: float) -> Array:
    """The state of each volume, from 0. `dwells` has each state's mean stay in seconds.

    A visit ends in any other state with equal chance. The run starts in equilibrium, so every volume is in a state
    with a probability proportional to its dwell.
    """
    if (count := len(dwells)) == 1:
        return np.zeros(n_volumes, int)
    states = [rng.choice(count, p=dwells / dwells.sum())]
    # The visit under way at a given moment is biased towards long ones, and partly over.
    ends = [rng.random() * rng.gamma(DWELL_SHAPE + 1, dwells[states[0]] / DWELL_SHAPE)]
    while ends[-1] < n_volumes * repetition_time:
        states.append((states[-1] + int(rng.integers(1, count))) % count)
        ends.append(ends[-1] + rng.gamma(DWELL_SHAPE, dwells[states[-1]] / DWELL_SHAPE))
    return np.array(states)[np.searchsorted(ends, np.arange(n_volumes) * repetition_time)]


def visits(states: Array, repetition_time: float) -> pd.DataFrame:
    """A row per unbroken stay: its `onset` and `duration` in seconds, and its `state`."""
    starts = np.flatnonzero(np.diff(states, prepend=-1))
    lengths = np.diff(starts, append=len(states))
    return pd.DataFrame(
        {"onset": starts * repetition_time, "duration": lengths * repetition_time, "state": states[starts]}
    )


def occupancy(states: Array, n_states: int, repetition_time: float) -> pd.DataFrame:
    """A row per state: its `fraction` of the run and mean `dwell` in seconds, 0 if it is never visited.

    Visits that the ends of the run cut short count as they are.
    """
    durations = visits(states, repetition_time).groupby("state")["duration"]
    table = pd.DataFrame({"fraction": durations.sum() / (len(states) * repetition_time), "dwell": durations.mean()})
    return table.reindex(range(n_states), fill_value=0.0)


def states_at(states: Array, times: Array, repetition_time: float, delay: float = 0.0) -> Array:
    """The state that the signals show at `times`, in seconds from the start of the first volume."""
    volumes = np.floor((times - delay) / repetition_time).astype(int)
    return states[np.clip(volumes, 0, len(states) - 1)]


def state_agreement(found: Array, true: Array) -> float:
    """The share of windows whose states agree, under the best one-to-one matching of labels.

    Windows that are NaN in `found` are left out; if all are, the share is NaN. Pool the runs of a study first, so
    that one matching has to serve them all.
    """
    present = np.isfinite(found)
    if not present.any():
        return np.nan
    counts = pd.crosstab(found[present], true[present]).to_numpy()
    return float(counts[linear_sum_assignment(counts, maximize=True)].sum() / present.sum())
