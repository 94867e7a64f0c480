"""Minimising  sum_k w_k (tr(S_k P_k) - log det P_k) + alpha sum_{i != j} ||P_ij||  over precisions P_k.

S_k is a run's correlation matrix, the weights w_k sum to 1, and the norm of an edge is taken across runs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from connflow.labeled import Array
from connflow.methods.gaussian import correlation, inverse, log_determinant

DEFAULT_TOLERANCE = 1e-8
DEFAULT_SWEEPS = 100
NOT_CONVERGED = "The sparse fit did not converge; raise max_iter or alpha."


@dataclass(frozen=True, eq=False)
class SparseFit:
    precisions: Array
    """Runs x regions x regions, positive definite even without convergence."""
    alpha: float
    gap: float
    """The duality gap: the objective is at most this far above its minimum."""
    n_sweeps: int
    converged: bool

    def describe(self) -> dict[str, Any]:
        size = self.precisions.shape[1]
        return {
            "Alpha": self.alpha,
            "Density": float((self.precisions.any(axis=0).sum() - size) / (size * (size - 1))),
            "DualityGap": self.gap,
            "Iterations": self.n_sweeps,
            "Converged": self.converged,
        }


class SparseProblem:
    """The runs' z-scores, weighted by their lengths. Each solution starts from the one before."""

    def __init__(self, scores: Sequence[Array]) -> None:
        lengths = np.array([len(run) for run in scores], float)
        samples = np.empty((len(scores), *[scores[0].shape[1]] * 2))
        for sample, run in zip(samples, scores, strict=True):
            sample[:] = correlation(run)
        self._pose(samples, lengths / lengths.sum())

    @classmethod
    def of_correlation(cls, matrix: Array, near: "SparseProblem | None" = None) -> "SparseProblem":
        """One correlation matrix. The solution of a problem that is `near` it makes the start, and is used up."""
        problem = cls.__new__(cls)
        problem._pose(matrix[None], np.ones(1))
        if near and np.isfinite(near._alpha):
            start = near._covariances - near._samples + matrix
            if np.isfinite(log_determinant(start[0])):
                problem._covariances, problem._coefficients, problem._alpha = start, near._coefficients, near._alpha
        return problem

    def _pose(self, samples: Array, weights: Array) -> None:
        self._samples, self.weights = samples, weights
        squares = sum((weight * sample) ** 2 for sample, weight in zip(samples, weights, strict=True))
        self.largest_alpha = max(float(np.sqrt(np.triu(squares, 1).max())), 1e-12)
        """From here up, no edge is left."""
        self._alpha = np.inf

    def solve(self, alpha: float, tolerance: float, most_sweeps: int) -> SparseFit:
        from connflow.methods.sparse.kernels import sweep

        if alpha < self.largest_alpha / 150 and self._alpha > 3 * alpha:  # too far for one leap on singular data
            self.solve(3 * alpha, 0.1, min(most_sweeps, 10))
        self._start(alpha)
        slack, stride, gap = 0.1, 1.25, np.inf
        for n_sweeps in range(1, most_sweeps + 1):  # noqa: B007
            sweep(self._samples, self._covariances, self._coefficients, self.weights, float(alpha), slack, stride)
            if not np.isfinite(dual := self._dual()):
                # Inexact or long steps can leave the cone when alpha is tiny and the data are singular.
                self._alpha, slack, stride, gap = np.inf, slack / 10, 1.0, np.inf
                self._start(alpha)
                continue
            precisions, before = self._precisions(), gap
            if (gap := self._primal(precisions) - dual) <= tolerance:
                break
            if gap > before:  # long steps can set a group's rows swinging
                stride = (1 + stride) / 2
        if not np.isfinite(gap):  # the sparse candidate is not positive definite yet, but this one always is
            precisions = np.array([inverse(matrix) for matrix in self._covariances])
            gap = self._primal(precisions) - self._dual()
        return SparseFit(precisions, float(alpha), max(float(gap), 0.0), n_sweeps, bool(gap <= tolerance))

    def _start(self, alpha: float) -> None:
        """Between the samples and a solution for a larger alpha, all points are positive definite."""
        if alpha > self._alpha or self._alpha >= self.largest_alpha:
            self._covariances = np.broadcast_to(np.eye(self._samples.shape[1]), self._samples.shape).copy()
            self._coefficients, self._alpha = np.zeros_like(self._samples), max(self.largest_alpha, alpha)
        self._covariances -= self._samples
        self._covariances *= alpha / self._alpha
        self._covariances += self._samples
        self._alpha = alpha

    def _precisions(self) -> Array:
        precisions = np.empty_like(self._samples)
        for precision, covariance, rows in zip(precisions, self._covariances, self._coefficients, strict=True):
            diagonal = 1 / (1 - np.einsum("ij,ij->i", covariance, rows))
            half = rows * (diagonal / 2)[:, None]
            np.subtract(0.0 - half, half.T, out=precision)
            np.fill_diagonal(precision, diagonal)
        return precisions

    def _dual(self) -> float:
        return self.weights @ [log_determinant(matrix) for matrix in self._covariances] + self._samples.shape[1]

    def _primal(self, precisions: Array) -> float:
        norms = np.sqrt(np.einsum("kij,kij->ij", precisions, precisions))
        misfit = [np.vdot(s, p) - log_determinant(p) for s, p in zip(self._samples, precisions, strict=True)]
        return self.weights @ misfit + self._alpha * (norms.sum() - norms.trace())
