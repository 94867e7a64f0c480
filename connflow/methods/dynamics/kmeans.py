"""Lloyd's k-means under the L1, Euclidean or correlation distance."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from connflow.errors import InputError
from connflow.labeled import Array
from connflow.methods.dynamics.rows import Rows


class Clustering(NamedTuple):
    centres: Array
    labels: Array
    costs: Array
    """Rows x centres: the L1 distance, the squared Euclidean one, or 1 - r."""
    n_iterations: int
    converged: bool

    @property
    def objective(self) -> float:
        return float(self.costs[np.arange(len(self.labels)), self.labels].sum())


class Space:
    """Rows under a distance. For correlation, rows and centres are compared as centred unit vectors."""

    def __init__(self, rows: Rows, distance: str) -> None:
        self.rows, self.distance = rows, distance

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, chosen: Array, columns: Array | slice = slice(None)) -> "Space":
        whole = len(chosen) == len(self) and isinstance(columns, slice)
        return self if whole else Space(self.rows.take(chosen, columns), self.distance)

    @cached_property
    def moments(self) -> Array:
        """The mean and the SD of each row."""
        from connflow.methods.dynamics.cluster_kernels import moments

        found = np.empty((2, len(self)))
        for span in self.rows.spans():
            moments(self.rows.values[span], found[0, span], found[1, span])
        return found

    @cached_property
    def _scaling(self) -> Array:
        scaling = np.tile(np.array([0, 1], self.rows.values.dtype), (len(self), 1))
        if self.distance == "correlation":
            means, spreads = self.moments
            scaling[:, 0], scaling[:, 1] = means, 1 / np.where(spreads > 0, spreads, np.inf)
            scaling[:, 1] /= np.sqrt(self.rows.values.shape[1])
        return scaling

    def _comparable(self, centres: Array) -> Array:
        if self.distance == "correlation":
            centres = centres - centres.mean(axis=1, keepdims=True)
            centres /= np.maximum(np.linalg.norm(centres, axis=1, keepdims=True), 1e-30)
        return np.ascontiguousarray(centres, self.rows.values.dtype)

    def _lengths(self, centres: Array) -> Array:
        from connflow.methods.dynamics.cluster_kernels import measure

        lengths = np.empty((len(self), len(centres)))
        for span in self.rows.spans():
            measure(self.rows.values[span], centres, self.distance == "l1", self._scaling[span], lengths[span])
        return lengths

    def costs(self, centres: Array) -> Array:
        lengths = self._lengths(self._comparable(centres))
        return lengths if self.distance == "l1" else lengths**2 / (1 + (self.distance == "correlation"))

    def seeds(self, n_clusters: int, rng: np.random.Generator) -> Array:
        """Greedy k-means++."""
        chosen = [int(rng.integers(len(self)))]
        nearest = self.costs(self.rows.values[chosen])[:, 0]
        for _ in range(1, n_clusters):
            row, nearest = self._next_seed(nearest, 3, rng)
            chosen.append(row)
        return self.rows.values[chosen]

    def _next_seed(self, nearest: Array, n_trials: int, rng: np.random.Generator) -> tuple[int, Array]:
        """Of a few rows drawn by their cost, the one that lowers the total most; and the costs with it."""
        drawn = rng.choice(len(self), n_trials, p=nearest / nearest.sum() if nearest.any() else None)
        trials = np.minimum(self.costs(self.rows.values[drawn]), nearest[:, None])
        best = trials.sum(axis=0).argmin()
        return int(drawn[best]), trials[:, best]

    def repaired(self, found: Clustering, max_iter: int, rng: np.random.Generator) -> Clustering:
        """Lloyd cannot undo two centres in one state. So move the centre that is missed least, while that pays."""
        for _ in found.centres:
            losses = np.diff(np.sort(found.costs, axis=1)[:, :2])[:, 0]
            spare, start = np.bincount(found.labels, losses).argmin(), found.centres.copy()
            # Rows of the spare centre are now the costliest, and must not win it back.
            nearest = np.where(found.labels == spare, 0, found.costs.min(axis=1))
            start[spare] = self.rows.values[self._next_seed(nearest, 12, rng)[0]]
            if (trial := self.cluster(start, max_iter)).objective >= found.objective * (1 - 1e-4):
                break
            found = trial
        return found

    def _tracker(self, n_clusters: int) -> Any:
        from connflow.methods.dynamics.centres import Means, Medians

        return Medians(self.rows, n_clusters) if self.distance == "l1" else Means(self.rows, n_clusters, self._scaling)

    def _in_units(self, centres: Array, labels: Array) -> Array:
        """Unit vectors get the level and spread of their members, which changes no correlation."""
        if self.distance != "correlation":
            return centres
        level, spread = (np.bincount(labels, moment) / np.bincount(labels) for moment in self.moments)
        return level[:, None] + centres * spread[:, None] * np.sqrt(centres.shape[1])

    def centres_of(self, labels: Array) -> Array:
        centres = self._tracker(labels.max() + 1).update(np.arange(len(self)), np.full(len(self), -1), labels)
        return self._in_units(self._comparable(centres), labels)

    def cluster(self, start: Array, max_iter: int) -> Clustering:
        """Iterate until no label changes. A centre is its members' median under L1, and otherwise their mean."""
        from connflow.methods.dynamics.cluster_kernels import reassign

        rows, l1, centres = self.rows, self.distance == "l1", self._comparable(start)
        tracker, lower = self._tracker(len(start)), self._lengths(centres)
        labels, upper, before = lower.argmin(axis=1), lower.min(axis=1), np.full(len(self), -1)
        for n_iterations in range(max_iter + 1):
            _fill_empty(labels, upper, len(start))
            if not len(moved := np.flatnonzero(labels != before)) or n_iterations == max_iter:
                break
            previous, centres = centres, self._comparable(tracker.update(moved, before, labels))
            before, drift = labels.copy(), np.linalg.norm(centres - previous, 1 if l1 else 2, axis=1).astype(float)
            for span in rows.spans():
                bounds = labels[span], upper[span], lower[span]
                reassign(rows.values[span], centres, l1, self._scaling[span], drift, *bounds)
        centres = self._in_units(centres, labels)
        return Clustering(centres, labels, self.costs(centres), n_iterations, not len(moved))


def _fill_empty(labels: Array, upper: Array, n_clusters: int) -> None:
    """An empty cluster gets the row that seems furthest from its centre."""
    for empty in np.flatnonzero(np.bincount(labels, minlength=n_clusters) == 0):
        reach = np.where(np.bincount(labels)[labels] > 1, upper, 0)
        if not reach.any():
            raise InputError(f"There are too few different windows for {n_clusters} states; ask for fewer.")
        labels[reach.argmax()], upper[reach.argmax()] = empty, 1e300
