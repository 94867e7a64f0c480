"""From signals to states, once for the data and once for each set of surrogates."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from connflow.labeled import Array, LabeledArray
from connflow.methods.cohort import person_weights
from connflow.methods.dynamics.kmeans import Space
from connflow.methods.dynamics.rows import Memory
from connflow.methods.dynamics.sequences import changes_per_minute, count_transitions
from connflow.methods.dynamics.series import TimedSignals, spread_over_time
from connflow.methods.dynamics.stack import Deferred, WindowStack
from connflow.methods.dynamics.states import States
from connflow.methods.dynamics.surrogates import completed, randomise_phases
from connflow.methods.dynamics.windows import SlidingWindow


class ChainedRun:
    """Draw 0 is the run itself. Raises `Excluded` if it has no window."""

    def __init__(
        self, timeseries: Any, design: Any, seconds: float | None, method: SlidingWindow, seed: list[int]
    ) -> None:
        self._method, self._seed = method, seed
        self._run = TimedSignals.of(method.clean(timeseries, repetition_time=seconds, design=design), None)
        self._part, given = np.ix_(self._run.kept, self._run.usable), TimedSignals.of(timeseries, seconds)
        self.about, self._cleaner = self.windows(0, shared=True).metadata, method.cleaner(given, design)
        values, nuisance = given.source.values[self._part], self._cleaner.nuisance
        self._times = self._cleaner.times - self._cleaner.times[0]
        rng = np.random.default_rng([*seed, 0])
        self._whole = completed(values - nuisance @ (nuisance.T @ values), self._times, nuisance, rng)

    def windows(self, draw: int, *, shared: bool) -> LabeledArray:
        run = self._run
        if draw:
            values = np.full(run.source.shape, np.nan)
            drawn = randomise_phases(self._whole, np.random.default_rng([*self._seed, draw]), shared=shared)
            values[self._part] = self._cleaner.apply(drawn[self._times])
            source = LabeledArray(values, run.source.axes, run.source.labels, run.source.metadata)
            run = TimedSignals(source, run.repetition_time, run.kept, run.usable)
        return self._method.slide(run, np.float32)


class Draw(NamedTuple):
    statistics: dict[str, float]
    of_runs: Array
    """Mean variability over the edges."""
    of_edges: Array
    """Mean variability over the people."""
    centres: Array | None
    converged: bool


def stack_of(
    runs: Sequence[ChainedRun], participants: Sequence[str], draw: int, shared: bool, step: float | None, memory: Memory
) -> WindowStack:
    windows = [Deferred(run.about, partial(run.windows, draw, shared=shared)) for run in runs]
    return WindowStack(windows, participants, step, memory)


def measure(stack: WindowStack, states: States | None, n_threads: int) -> Draw:
    """Every person counts once in each statistic, apart from the separation, which is k-means' own objective."""
    weights = person_weights(stack.names, len(stack.runs))
    of_runs, (totals, counted) = np.full(len(weights), np.nan), np.zeros((2, stack.rows.values.shape[1]))
    for at, run in enumerate(stack.runs):
        if len(run.positions) > 1 and (shrinkage := run.about["SpreadShrinkage"]):
            spread, has = spread_over_time(stack.own(run)) / shrinkage, run.edges >= 0
            of_runs[at] = spread[has].mean()
            totals[has] += weights[at] * spread[has]
            counted[has] += weights[at]
    statistics, of_edges = {"variability": _mean(of_runs, weights)}, totals / np.where(counted > 0, counted, np.nan)
    if not states:
        return Draw(statistics, of_runs, of_edges, None, True)
    found = states.find(stack.rows, stack.breaks, n_threads).clustering
    undivided = Space(stack.rows, states.distance).costs(stack.rows.column_means()[None]).sum()
    counts = (count_transitions(found.labels[run.rows], run.breaks, len(found.centres)) for run in stack.runs)
    statistics["separation"] = 1 - found.objective / undivided
    statistics["transitions_per_minute"] = _mean(
        np.array([changes_per_minute(own, stack.step) for own in counts]), weights
    )
    return Draw(statistics, of_runs, of_edges, found.centres, found.converged)


def _mean(values: Array, weights: Array) -> float:
    known = np.isfinite(values)
    return float(np.average(values[known], weights=weights[known])) if known.any() else np.nan
