"""From each run's labels to the results that are saved: for the run, the person and the cohort."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from connflow.labeled import Array, LabeledArray, table_of, vector_of
from connflow.methods.dynamics.sequences import (
    changes_per_minute,
    count_transitions,
    mean_dwell,
    over_stretches,
    probabilities,
)
from connflow.methods.dynamics.stack import WindowStack
from connflow.methods.features import average_rows


def state_names(n_states: int) -> list[str]:
    return [f"state{number + 1}" for number in range(n_states)]


class StateTables:
    """`labels` has an array for each run of the stack. Dwells and transition matrices use `common` windows."""

    def __init__(self, stack: WindowStack, labels: list[Array], n_states: int, common: int | None) -> None:
        self._stack, self._labels, self._n_states, self._common = stack, labels, n_states, common
        self._names, self._runs = state_names(n_states), list(zip(stack.runs, labels, strict=True))
        self._counts = [count_transitions(own, run.breaks, n_states) for run, own in self._runs]
        self._about = stack.shared("Atlas", "AtlasChecksum", "Strategy") | {
            "WindowStep": stack.step,
            "OnlyIfVisited": True,
        }

    @cached_property
    def _measures(self) -> Array:
        rows, step = [], self._stack.step
        for (run, own), counts in zip(self._runs, self._counts, strict=True):
            dwell = step * over_stretches(partial(mean_dwell, n_states=self._n_states), own, run.breaks, self._common)
            fraction = np.bincount(own, minlength=self._n_states) / len(own)
            rows.append([*fraction, *dwell, changes_per_minute(counts, step)])
        return np.array(rows)

    def measures(self) -> list[LabeledArray]:
        numbers = range(1, self._n_states + 1)
        names = [
            *(f"{kind}_{number}" for kind in ("fraction", "dwell") for number in numbers),
            "transitions_per_minute",
        ]
        about = self._about | {"Units": {"fraction": "share of time", "dwell": "s"}, "CommonWindows": self._common}
        return [
            vector_of(
                dict(zip(names, row, strict=True)),
                about
                | run.confounding
                | {"NumberOfTransitions": int(counts.sum() - counts.trace()), "NumberOfWindows": len(own)},
            )
            for row, counts, (run, own) in zip(self._measures, self._counts, self._runs, strict=True)
        ]

    def sequences(self) -> list[LabeledArray]:
        about = self._about | {"NumberOfStates": self._n_states}
        return [
            run.over_time(own[:, None] + 1, ["state"], **about, **{key: run.about[key] for key in _TIMING})
            for run, own in self._runs
        ]

    def transitions(self) -> list[LabeledArray]:
        def chances(labels: Array, breaks: Array) -> Array:
            return probabilities(count_transitions(labels, breaks, self._n_states))

        return [
            self._transition_matrix(over_stretches(chances, own, run.breaks, self._common), counts, run.confounding)
            for (run, own), counts in zip(self._runs, self._counts, strict=True)
        ]

    def pooled_transitions(self) -> LabeledArray:
        counts = np.sum(self._counts, axis=0)
        return self._transition_matrix(probabilities(counts), counts, {})

    def _transition_matrix(self, chances: Array, counts: Array, about: dict[str, Any]) -> LabeledArray:
        about = about | {"Directed": True, "RelationshipMeasure": "probability per step", "Counts": counts.tolist()}
        return LabeledArray(chances, ("state", "state"), {"state": pd.Index(self._names)}, self._about | about)

    def connectivity(self, pools: Sequence[Any], min_time: float) -> list[LabeledArray]:
        """For each run, the median window of each state over all runs of its pool."""
        stack = self._stack
        results: dict[int, LabeledArray] = {}
        for members in pd.Series(range(len(pools))).groupby(pd.factorize(pd.Series(list(pools)))[0]).indices.values():
            values = np.concatenate([stack.own(stack.runs[at]) for at in members])
            labels = np.concatenate([self._labels[at] for at in members])
            seconds = np.bincount(labels, minlength=self._n_states) * stack.step
            medians = np.full((self._n_states, values.shape[1]), np.nan, np.float32)
            for state in np.flatnonzero((seconds > 0) & (seconds >= min_time)):
                medians[state] = _median(values[labels == state])
            about = {"SecondsInState": seconds.tolist(), "NumberOfRuns": len(members), "OnlyIfVisited": True}
            results |= dict.fromkeys(members, stack.as_matrices(medians, "state", self._names, **about))
        return [results[at] for at in range(len(pools))]

    def summary(self, agreement: Array | None) -> LabeledArray:
        """A row for each state. Every person counts once."""
        size, people = self._n_states, average_rows(self._measures, self._stack.people)
        means = average_rows(people, np.zeros(len(people), int))[0]
        columns = {
            "fraction": means[:size],
            "dwell": means[size : 2 * size],
            "n_participants": (people[:, :size] > 0).sum(axis=0),
        }
        if agreement is not None and len(agreement):
            halves = average_rows(agreement.reshape(len(agreement), -1), np.zeros(len(agreement), int)).reshape(-1, 2)
            columns |= {"split_half_r": halves[:, 0], "split_half_r_specific": halves[:, 1]}
        return table_of(columns, "state", self._names, self._about)

    def all_sequences(self) -> LabeledArray:
        """Runs x windows of state numbers, NaN where a window is missing or the run has ended."""
        table = np.full((len(self._runs), max(len(run.times) for run in self._stack.runs)), np.nan, np.float32)
        for row, (run, own) in zip(table, self._runs, strict=True):
            row[np.flatnonzero(run.present)] = own + 1
        return LabeledArray(table, ("run", "window"), {"run": pd.Index(self._stack.names)}, self._about)


_TIMING = ("RepetitionTime", "RunDuration", "WindowLength")


def _median(values: Array) -> Array:
    """Of each column, over what it has. Sorting rows is many times quicker than `numpy.nanmedian`."""
    columns = np.sort(np.ascontiguousarray(values.T), axis=1)
    counts, at = np.count_nonzero(~np.isnan(columns), axis=1), np.arange(len(columns))
    return (columns[at, (counts - 1) // 2] + columns[at, counts // 2]) / 2
