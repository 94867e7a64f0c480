"""Least squares for many features at once, split into what is tested and what is adjusted for."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from connflow.labeled import Array

_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """A design and a contrast as two orthonormal bases, at right angles to each other."""

    tested: Array
    """People x contrast rank."""
    nuisance: Array
    """People x rank of the reduced model."""
    estimator: Array
    """People x contrast rows: its product with the data is the estimate of the contrast."""

    @property
    def rank(self) -> int:
        return self.tested.shape[1]

    @property
    def degrees_of_freedom(self) -> int:
        return len(self.tested) - self.rank - self.nuisance.shape[1]

    @property
    def is_one_sample(self) -> bool:
        """Whether the test involves the overall mean, which no reordering of people can change."""
        return bool(np.abs(self.reduce(np.ones(len(self.tested)))).max() > 1e-6)

    def reduce(self, values: Array) -> Array:
        """The residuals of the reduced model."""
        return values - self.nuisance @ (self.nuisance.T @ values)

    def varies_within(self, blocks: Array) -> bool:
        """Whether all that is tested would survive adjusting for the blocks."""
        indicators = np.eye(blocks.max() + 1)[blocks]
        known = orthonormal(np.column_stack([self.nuisance, indicators]))
        return bool(np.linalg.svd(self.tested - known @ (known.T @ self.tested), compute_uv=False).min() > 1e-6)


def orthonormal(columns: Array) -> Array:
    norms = np.linalg.norm(columns, axis=0)
    vectors, values, _ = np.linalg.svd(columns[:, norms > 0] / norms[norms > 0], full_matrices=False)
    return vectors[:, values > _TOLERANCE]


def split_design(design: Array, contrast: Array) -> Hypothesis | None:
    """None if the design cannot estimate the contrast. The design need not have full rank."""
    norms = np.linalg.norm(design, axis=0)
    norms[norms == 0] = 1
    left, values, right = np.linalg.svd(design / norms, full_matrices=False)
    left, values, right = (left[:, values > _TOLERANCE], values[values > _TOLERANCE], right[values > _TOLERANCE])
    contrast = contrast / norms
    beyond = contrast - contrast @ right.T @ right
    if np.any(np.linalg.norm(beyond, axis=1) > 1e-7 * np.linalg.norm(contrast, axis=1)):
        return None
    weights = (contrast @ right.T / values).T
    tested = orthonormal(weights)
    rest = np.linalg.svd(tested)[0][:, tested.shape[1] :]
    return Hypothesis(left @ tested, left @ rest, left @ weights)


def least_squares(hypothesis: Hypothesis, values: Array, reduced: Array) -> tuple[Array, Array, Array]:
    """Per feature: the effect, t (or F) and the two-sided p. For F, the effect is partial eta squared."""
    projected = hypothesis.tested.T @ reduced
    residuals = reduced - hypothesis.tested @ projected
    explained, unexplained = np.square(projected).sum(axis=0), np.einsum("pf,pf->f", residuals, residuals)
    rank, degrees = hypothesis.rank, hypothesis.degrees_of_freedom
    with np.errstate(divide="ignore"):
        ratio = (explained / rank) / (unexplained / degrees)
    p = special.fdtrc(rank, degrees, ratio)
    if rank > 1:
        return explained / (explained + unexplained), ratio, p
    effect = hypothesis.estimator[:, 0] @ values
    return effect, np.sign(effect) * np.sqrt(ratio), p


def score_test(hypothesis: Hypothesis, reduced: Array) -> Array:
    """Per feature, a p value whose sandwich variance comes from the reduced model's residuals.

    No one person can make it small. With least squares, and even with HC2, a person who has an extreme covariate
    and an edge that most others lack can. For two groups of one size it equals the ordinary p.
    """
    explained = np.square(hypothesis.tested.T @ reduced).sum(axis=0)
    variance = np.einsum("p,pf,pf->f", np.square(hypothesis.tested).mean(axis=1), reduced, reduced)
    share = np.minimum(explained / np.maximum(len(reduced) * variance, 1e-300), 1)
    return special.betaincc(hypothesis.rank / 2, hypothesis.degrees_of_freedom / 2, share)


def false_discovery_rate(p: Array) -> Array:
    """Benjamini-Hochberg adjusted p values, over those that are not missing."""
    order = np.argsort(p)[: np.isfinite(p).sum()]
    adjusted = np.full(len(p), np.nan)
    scaled = p[order] * len(order) / np.arange(1, len(order) + 1)
    adjusted[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return adjusted
