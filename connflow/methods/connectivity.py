"""Connectivity matrices: second-order statistics of regional signals."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from connflow.errors import InputError
from connflow.labeled import Array, LabeledArray, as_labeled
from connflow.parameters import Method

#: Below this ratio of eigenvalues, an inverse would be made of the rounding error of float32 signals.
_SINGULAR = 1e-9


def empirical(scores: Array) -> tuple[Array, dict[str, Any]]:
    """The plain correlation of volumes x regions z-scores."""
    return scores.T @ scores / len(scores), {}


def ledoit_wolf(scores: Array) -> tuple[Array, dict[str, Any]]:
    """Shrinkage towards the identity by the estimated sampling error (Ledoit and Wolf 2004)."""
    sample, _ = empirical(scores)
    squares = float(np.vdot(sample, sample))
    error = (np.mean(np.einsum("tr,tr->t", scores, scores) ** 2) - squares) / len(scores)
    return _shrink(sample, error, squares - len(sample))


def oas(scores: Array) -> tuple[Array, dict[str, Any]]:
    """Oracle approximating shrinkage (Chen et al. 2010), without the 2/p terms, as in scikit-learn."""
    sample, _ = empirical(scores)
    squares, size = float(np.vdot(sample, sample)), len(sample)
    return _shrink(sample, (squares + size**2) / (len(scores) + 1), squares - size)


def _shrink(sample: Array, error: float, distance: float) -> tuple[Array, dict[str, Any]]:
    shrinkage = float(np.clip(error / distance, 0, 1)) if distance > 0 else 1.0
    sample *= 1 - shrinkage
    np.fill_diagonal(sample, 1)
    return sample, {"Shrinkage": shrinkage}


class Estimator(NamedTuple):
    fit: Callable[[Array], tuple[Array, dict[str, Any]]]
    """From z-scores to a correlation matrix, and what the sidecar should say of the fit."""
    label: str
    prose: str


ESTIMATORS = {
    "empirical": Estimator(empirical, "", "without shrinkage"),
    "ledoit_wolf": Estimator(
        ledoit_wolf, "Ledoit-Wolf ", "with Ledoit-Wolf shrinkage of the standardised signals [@ledoit2004]"
    ),
    "oas": Estimator(oas, "OAS ", "with oracle approximating shrinkage of the standardised signals [@chen2010]"),
}


class Connectivity(Method):
    """A region x region matrix for each run, from its kept volumes.

    Signals are standardised before any shrinkage; covariance and precision then get their scale back.
    """

    kind: Literal["correlation", "partial_correlation", "covariance", "precision"] = "correlation"
    """What the matrix holds."""
    estimator: Literal["empirical", "ledoit_wolf", "oas"] | None = None
    """By default "empirical" (no shrinkage) for correlation and covariance, and "ledoit_wolf" for
    partial correlation and precision."""

    @property
    def inverts(self) -> bool:
        return self.kind in ("partial_correlation", "precision")

    @property
    def chosen_estimator(self) -> str:
        return self.estimator or ("ledoit_wolf" if self.inverts else "empirical")

    @property
    def measure(self) -> str:
        words = ESTIMATORS[self.chosen_estimator].label + self.kind.replace("_", " ")
        return "Pearson correlation" if words == "correlation" else words

    def compute(self, timeseries: Any) -> LabeledArray:
        """Volumes x regions in. Empty rows are skipped; a constant or incomplete region gives NaN."""
        self.check_parameters()
        signals = as_labeled(timeseries, ("volume", "region"))
        scores, spread, usable = standardise(signals.values)
        matrix, details = ESTIMATORS[self.chosen_estimator].fit(scores)
        if self.inverts:
            degrees = None if details else signals.metadata.get("DegreesOfFreedom")
            matrix, spread = _invert(matrix, len(scores), degrees), 1 / spread
        correlation = self.kind.endswith("correlation")
        if correlation:
            scale = np.sqrt(matrix.diagonal())
            matrix *= np.outer(1 / scale, (-1 if self.inverts else 1) / scale)
            np.clip(matrix, -1, 1, out=matrix)
            np.fill_diagonal(matrix, 1)
        else:
            matrix = matrix * np.outer(spread, spread)
        values = matrix
        if not usable.all():
            values = np.full((len(usable),) * 2, np.nan)
            values[np.ix_(usable, usable)] = matrix
        metadata = signals.inherited() | details | {
            "RelationshipMeasure": self.measure,
            "Estimator": self.chosen_estimator,
            "Scale": "correlation" if correlation else "linear",
            "Weighted": True,
            "Directed": False,
            "ValidDiagonal": not correlation,
            "StorageFormat": "Full",
            "NumberOfVolumes": len(scores),
        }  # fmt: skip
        return LabeledArray(values, ("region", "region"), {"region": signals.columns}, metadata)


def standardise(values: Array) -> tuple[Array, Array, Array]:
    """Z-scores of the kept volumes x usable regions, their standard deviations, and which regions those are."""
    finite = np.isfinite(values)
    if not finite.all():
        values = values[finite.any(axis=1)]
    if len(values) < 3:
        raise InputError(f"The signals have {len(values)} usable volumes; a matrix needs at least 3.")
    with np.errstate(invalid="ignore"):
        mean = values.mean(axis=0)
        scores = values - mean
        spread = np.sqrt(np.einsum("tr,tr->r", scores, scores) / len(scores))
        usable = spread > 1e-12 * np.abs(mean)
    if usable.sum() < 2:
        raise InputError(f"Only {usable.sum()} regions have a complete, varying signal; a matrix needs 2.")
    if not usable.all():
        scores, spread = scores[:, usable], spread[usable]
    scores /= spread
    return scores, spread, usable


def _invert(matrix: Array, n_volumes: int, degrees: float | None) -> Array:
    from scipy.linalg import lapack

    factor, failed = lapack.dpotrf(matrix.T, lower=True)
    singular = failed or lapack.dpocon(factor, np.abs(matrix).sum(axis=0).max(), uplo="L")[0] < _SINGULAR
    if singular or (degrees is not None and degrees < len(matrix)):
        left = f" with {degrees:.0f} degrees of freedom" if degrees is not None else ""
        raise InputError(
            f"The covariance of {len(matrix)} regions from {n_volumes} volumes{left} is rank-deficient, so it "
            'has no inverse; use estimator = "ledoit_wolf".'
        )
    root, _ = lapack.dtrtri(factor, lower=True, overwrite_c=True)
    return root.T @ root
