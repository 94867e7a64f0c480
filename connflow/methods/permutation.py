"""Family-wise error control by the largest statistic in resampled residuals of the reduced model.

Permuting residuals (Freedman and Lane 1983) assumes that everybody has the same variance. When a small
group is the more variable one, neither t nor a robust t then holds the error rate. Flipping the
residuals' signs keeps each person's variance, but assumes symmetric errors. So both are done, and a
feature gets the larger of its two p values: the test is valid if either assumption holds.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from connflow.labeled import Array
from connflow.methods.linear_model import Hypothesis
from connflow.methods.threads import in_threads

_DRAWS = 500
_FEATURES = 1024
_TIE = 1e-4  # float32 sums in another order must still count as reaching the observed value


@dataclass(frozen=True, eq=False)
class Draws:
    """Resamplings of people: in draw d, design row i gets ``signs[d, i] * residual[order[d, i]]``."""

    order: Array | None
    signs: Array | None

    @classmethod
    def permutations(cls, count: int, blocks: Array, rng: np.random.Generator) -> "Draws":
        order = np.empty((count, len(blocks)), np.intp)
        order[:, np.argsort(blocks, kind="stable")] = np.argsort(blocks + rng.random(order.shape), axis=1)
        return cls(order, None)

    @classmethod
    def sign_flips(cls, count: int, n_people: int, rng: np.random.Generator) -> "Draws":
        return cls(None, rng.integers(2, size=(count, n_people)).astype(np.float32) * 2 - 1)

    def among(self, present: Array) -> "Draws":
        """The same draws for a subset of people, changed as little as possible.

        Following each cycle of a permutation past the absent people leaves a uniform permutation of the rest.
        """
        if present.all():
            return self
        if self.order is None:
            return Draws(None, None if self.signs is None else self.signs[:, present])
        order = self.order[:, present]
        draws, rows = np.nonzero(~present[order])
        while len(draws):
            order[draws, rows] = moved = self.order[draws, order[draws, rows]]
            draws, rows = draws[~present[moved]], rows[~present[moved]]
        return Draws((np.cumsum(present) - 1)[order], None)

    def move(self, column: Array) -> Array:
        """Draws x people: a design column moved the opposite way, which is as good as moving all the data."""
        if self.order is None:
            return self.signs * column
        moved = np.empty(self.order.shape, column.dtype)
        np.put_along_axis(moved, self.order, column[None], axis=1)
        return moved

    def resample(self, residuals: Array, draws: Array, features: Array) -> Array:
        """Pairs x people: the given features (rows of `residuals`) under the given draws."""
        if self.order is not None:
            return residuals.take(features[:, None] * residuals.shape[1] + self.order[draws])
        return residuals[features] if self.signs is None else residuals[features] * self.signs[draws]


class FeatureSet:
    """Features that the same people have, and their resampling statistic.

    That is the smaller of the ordinary F and the F whose error variance is the HC2 sandwich estimate
    (for a t contrast, their squares). Since it never exceeds the ordinary F, one product with the tested
    column shows which few features can hold a draw's maximum, and only those are fitted in full.
    """

    def __init__(self, hypothesis: Hypothesis, reduced: Array, present: Array) -> None:
        self.present = present
        self._residuals = np.ascontiguousarray((reduced / np.linalg.norm(reduced, axis=0)).T, np.float32)
        self._rank, self._degrees = hypothesis.rank, hypothesis.degrees_of_freedom
        basis = np.column_stack([hypothesis.tested, hypothesis.nuisance])
        slack = 1 - np.square(basis).sum(axis=1)
        weights = np.square(hypothesis.tested).sum(axis=1) * (slack > 1e-8) / np.maximum(slack, 1e-8)
        self._basis, self._weights = basis.astype(np.float32), weights.astype(np.float32)
        # Refitting the nuisance columns to a draw lowers its residual sum of squares by chance. That share is
        # capped at what one draw in a million exceeds, which gives `raise_maxima` its bound. In the observed
        # data the share is zero.
        n_nuisance = hypothesis.nuisance.shape[1]
        self._floor = float(special.betaincinv(self._degrees / 2, n_nuisance / 2, 1e-6)) if n_nuisance else 1.0

    def observed(self) -> Array:
        features = np.arange(len(self._residuals))
        return self.statistic(Draws(None, None), features, features)

    def statistic(self, resampling: Draws, draws: Array, features: Array) -> Array:
        """One value for each pair of a draw and a feature."""
        found = np.empty(len(features))
        step = max(1, 2**17 // self._residuals.shape[1])
        for start in range(0, len(features), step):
            part = slice(start, start + step)
            values = resampling.resample(self._residuals, draws[part], features[part])
            fitted = values @ self._basis
            values -= fitted @ self._basis.T
            values *= values
            fitted *= fitted
            unexplained = values.sum(axis=1)
            unexplained = np.maximum(unexplained, self._floor * (unexplained + fitted[:, self._rank :].sum(axis=1)))
            error = np.maximum(unexplained * (self._rank / self._degrees), values @ self._weights)
            found[part] = fitted[:, : self._rank].sum(axis=1) / np.maximum(error, 1e-9)
        return found

    def raise_maxima(self, resampling: Draws, maxima: Array) -> None:
        """Raise each draw's entry of `maxima` to the largest statistic among these features."""
        resampling = resampling.among(self.present)
        moved = [resampling.move(column) for column in self._basis.T[: self._rank]]

        def needed(draws: Array | slice) -> Array:
            scaled = maxima[draws] * self._floor * self._rank
            return (scaled / (self._degrees + scaled) * (1 - _TIE)).astype(np.float32)

        for start in range(0, len(self._residuals), _FEATURES):
            chunk = self._residuals[start : start + _FEATURES].T
            explained = moved[0] @ chunk
            explained *= explained
            for column in moved[1:]:
                explained += np.square(column @ chunk)
            draws = np.flatnonzero(explained.max(axis=1) > needed(slice(None)))
            explained = explained[draws]
            # The likeliest feature goes first: the bar that it sets rules out nearly all the others.
            best = explained.argmax(axis=1)
            maxima[draws] = np.maximum(maxima[draws], self.statistic(resampling, draws, start + best))
            explained[np.arange(len(draws)), best] = 0
            rows, features = np.divmod(np.flatnonzero(explained > needed(draws)[:, None]), explained.shape[1])
            np.maximum.at(maxima, draws[rows], self.statistic(resampling, draws[rows], start + features))


def family_wise_p(
    feature_sets: Sequence[FeatureSet], blocks: Array | None, n_draws: int, seed: int, n_threads: int
) -> list[Array]:
    """Corrected p values for each set. With `blocks` (a number per person) None, signs alone are flipped."""
    n_people = len(feature_sets[0].present)

    def null_maxima(job: tuple[bool, int]) -> Array:
        # A generator per batch makes the result independent of the number of threads.
        permute, start = job
        rng, count = np.random.default_rng([seed, permute, start]), min(_DRAWS, n_draws - start)
        if permute and blocks is not None:
            draws = Draws.permutations(count, blocks, rng)
        else:
            draws = Draws.sign_flips(count, n_people, rng)
        maxima = np.zeros(count)
        for features in feature_sets:
            features.raise_maxima(draws, maxima)
        return maxima

    nulls = [
        np.sort(np.concatenate(in_threads(null_maxima, [(permute, at) for at in range(0, n_draws, _DRAWS)], n_threads)))
        for permute in ([False] if blocks is None else [False, True])
    ]
    observed = [features.observed() * (1 - _TIE) for features in feature_sets]
    below = [np.min([np.searchsorted(null, values) for null in nulls], axis=0) for values in observed]
    return [(1 + n_draws - count) / (1 + n_draws) for count in below]
