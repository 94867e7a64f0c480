"""Finding states: starts on exemplars, the number of states, and how well the states repeat."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from connflow.errors import InputError, counted
from connflow.labeled import Array
from connflow.methods.dynamics.kmeans import Clustering, Space
from connflow.methods.threads import in_threads

#: Neighbouring windows are much alike, so every eighth tells nearly as well as all which start is best.
_THINNING = 8
_FEWEST_SAMPLED, _MOST_SAMPLED = 1000, 5000
#: A window has far fewer degrees of freedom than edges, so likewise a random part of those will do.
_MOST_EDGES = 1280
_EXEMPLARS_PER_STATE = 10
#: For what is fitted many times: each number of states, and each half of the people.
FEW_STARTS = 5


def find_exemplars(spreads: Array, breaks: Array) -> Array:
    """The windows whose SD across edges exceeds their neighbours'. `breaks` marks those that follow no other."""
    rising, falling = np.diff(spreads, prepend=0) > 0, np.diff(spreads, append=0) < 0
    return np.flatnonzero((rising | breaks) & (falling | np.append(breaks[1:], True)))


class Search:
    """Starts are compared on the exemplars and a thinned sample; only the best is iterated on every window."""

    def __init__(self, space: Space, breaks: Array, max_iter: int, seed: int, n_threads: int) -> None:
        self.space, self._breaks, self._max_iter, self._seed, self._n_threads = space, breaks, max_iter, seed, n_threads
        affordable = space.rows.spare_bytes // (4 * space.rows.values.shape[1])
        self._most = min(_MOST_SAMPLED, max(affordable, _FEWEST_SAMPLED // 4))

    def _thinned(self, rows: Array, count: int) -> Array:
        """One at random from each of `count` equal parts; a fixed stride could meet the same place in every run."""
        count = min(count, self._most, len(rows))
        bounds = np.arange(count + 1) * len(rows) // max(count, 1)
        return rows[np.random.default_rng([self._seed, 0, 4]).integers(bounds[:-1], bounds[1:])]

    @cached_property
    def exemplar_rows(self) -> Array:
        return self._thinned(find_exemplars(self.space.moments[1], self._breaks), self._most)

    @cached_property
    def _sample_rows(self) -> Array:
        return self._thinned(np.arange(len(self.space)), max(len(self.space) // _THINNING, _FEWEST_SAMPLED))

    @cached_property
    def _edges(self) -> Array | slice:
        size = self.space.rows.values.shape[1]
        if size <= _MOST_EDGES:
            return slice(None)
        return np.sort(np.random.default_rng([self._seed, 0, 3]).choice(size, _MOST_EDGES, replace=False))

    @cached_property
    def _spaces(self) -> tuple[Space, Space]:
        return self.space.take(self.exemplar_rows, self._edges), self.space.take(self._sample_rows, self._edges)

    def _best(self, spaces: Sequence[Space], n_states: int, n_starts: int, *purpose: int) -> Clustering:
        """Each start goes through the spaces in turn. Too few exemplars are passed over."""
        spaces = [space for space in spaces[:-1] if len(space) >= _EXEMPLARS_PER_STATE * n_states] + [spaces[-1]]
        if len(spaces[-1]) < n_states:
            raise InputError(f"{counted(len(spaces[-1]), 'window')} cannot make {n_states} states; ask for fewer.")

        def attempt(start: int) -> Clustering:
            centres = spaces[0].seeds(n_states, np.random.default_rng([self._seed, start, *purpose]))
            for space in spaces[:-1]:
                with suppress(InputError):  # the exemplars can all be of one state
                    centres = space.cluster(centres, self._max_iter).centres
            return spaces[-1].cluster(centres, self._max_iter)

        best = min(in_threads(attempt, range(n_starts), self._n_threads), key=lambda found: found.objective)
        return spaces[-1].repaired(best, self._max_iter, np.random.default_rng([self._seed, n_starts, *purpose]))

    def states(self, n_states: int, n_starts: int) -> Clustering:
        best = self._best(self._spaces, n_states, n_starts)
        narrow = not isinstance(self._edges, slice)
        start = self.space.take(self._sample_rows).centres_of(best.labels) if narrow else best.centres
        return self.space.cluster(start, self._max_iter)

    def elbow_curve(self, most_states: int, n_starts: int) -> Array:
        """For 1, 2, ... states, the mean cost of a window and `gift_index`: on the exemplars, if there are enough."""
        exemplars, sample = self._spaces
        space = exemplars if len(exemplars) >= _EXEMPLARS_PER_STATE * most_states else sample
        whole = space.cluster(space.rows.values[:1], 1)
        fits = (self._best([space], count, min(n_starts, FEW_STARTS)) for count in range(2, most_states + 1))
        curve = [(whole.objective, np.nan), *((found.objective, gift_index(found)) for found in fits)]
        return np.array(curve) / [len(space), 1]

    def split_halves(self, centres: Array, people: Array, n_splits: int, n_starts: int) -> Array:
        """Splits x states x (r, r without the mean window), between states found in two halves of the people."""
        agreement = np.full((n_splits, len(centres), 2), np.nan)
        for split in range(n_splits):
            side = np.random.default_rng([self._seed, split, 1]).permutation(people.max() + 1)[people] % 2
            try:
                halves = [self._of_part(side == half, len(centres), n_starts, 2, split, half) for half in (0, 1)]
            except InputError:  # a half has too few windows
                continue
            # Around the mean of everybody, the two halves' own means would be opposites.
            (one, one_mean), (other, other_mean) = halves
            other = matched(other - other_mean, one - one_mean) + other_mean
            pairs = row_correlations(one, other), row_correlations(one - one_mean, other - other_mean)
            agreement[split] = np.column_stack(pairs)[matching((one + other) / 2, centres)]
        return agreement

    def _of_part(self, chosen: Array, n_states: int, n_starts: int, *purpose: int) -> tuple[Array, Array]:
        """The centres of the chosen windows, and their mean."""
        members = [np.flatnonzero(chosen[rows]) for rows in (self.exemplar_rows, self._sample_rows)]
        spaces = [space.take(rows) for space, rows in zip(self._spaces, members, strict=True)]
        best = self._best(spaces, n_states, min(n_starts, FEW_STARTS), *purpose)
        whole = self.space.take(self._sample_rows[members[1]])
        return whole.centres_of(best.labels), whole.rows.column_means()


def gift_index(found: Clustering) -> float:
    """The mean over states of (summed distance of its members to it) / (summed distance of the others to it)."""
    within = np.bincount(found.labels, found.costs[np.arange(len(found.labels)), found.labels])
    return float(np.mean(within / (found.costs.sum(axis=0) - within)))


def find_elbow(costs: Array) -> int:
    """The number of states whose cost lies furthest under the line from that of 1 state to that of the most.

    GIFT's index will not do: it falls as 1 / (k - 1) whatever the data, and so always bends at 3 or 4.
    """
    return int(np.argmax((np.linspace(costs[0], costs[-1], len(costs)) - costs)[1:-1])) + 2


def matching(centres: Array, to: Array) -> Array:
    """The order of `centres` in which they lie closest to those of `to`."""
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    return linear_sum_assignment(cdist(to, centres, "sqeuclidean"))[1]


def matched(centres: Array, to: Array) -> Array:
    return centres[matching(centres, to)]


def row_correlations(one: Array, other: Array) -> Array:
    one, other = (side - side.mean(axis=1, keepdims=True) for side in (one, other))
    with np.errstate(invalid="ignore"):
        return np.sum(one * other, axis=1) / np.sqrt(np.sum(one**2, axis=1) * np.sum(other**2, axis=1))
