"""From one run's signals, or from a matrix made of them, to the correlation matrix that models start from."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from connflow.errors import InputError
from connflow.labeled import Array, LabeledArray, as_labeled
from connflow.methods.gaussian import among, correlation, inverse, padded, standardise
from connflow.parameters import Method

EstimatorName = Literal["ledoit_wolf", "oas", "empirical", "precomputed"]
UNDIRECTED = {"Weighted": True, "Directed": False, "StorageFormat": "Full"}


def empirical(scores: Array) -> tuple[Array, dict[str, Any]]:
    """The plain correlation of volumes x regions z-scores."""
    return correlation(scores), {}


def ledoit_wolf(scores: Array) -> tuple[Array, dict[str, Any]]:
    """Shrinkage towards the identity by the estimated sampling error (Ledoit and Wolf 2004)."""
    sample = correlation(scores)
    squares = float(np.vdot(sample, sample))
    error = (np.mean(np.einsum("tr,tr->t", scores, scores) ** 2) - squares) / len(scores)
    return _shrink(sample, error, squares - len(sample))


def oas(scores: Array) -> tuple[Array, dict[str, Any]]:
    """Oracle approximating shrinkage (Chen et al. 2010), without the 2/p terms, as in scikit-learn."""
    sample = correlation(scores)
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


def measure_name(label: str, kind: str) -> str:
    words = label + kind.replace("_", " ")
    return "Pearson correlation" if words == "correlation" else words


def shortened_metadata(signals: LabeledArray, n_left: float, n_kept: int) -> dict[str, Any]:
    """For `n_left` of the signals' `n_kept` volumes, which have their share of the degrees of freedom."""
    degrees = signals.metadata.get("DegreesOfFreedom")
    return signals.metadata | {"DegreesOfFreedom": degrees and degrees * n_left / n_kept}


def _is_shrunk(details: dict[str, Any]) -> bool:
    """Whether what an estimator said of its fit makes a check of the condition number needless."""
    return details.get("Shrinkage", 0) > 1e-4


def _holds_correlations(measure: str) -> bool:
    return measure.endswith(("correlation", "covariance")) and "partial" not in measure


@dataclass(frozen=True, eq=False)
class UsableRun:
    """What one run has to offer: z-scores or, if its estimator is "precomputed", a correlation matrix."""

    source: LabeledArray
    estimator: str
    values: Array
    spread: Array
    usable: Array
    """Which of the source's regions `values` and `spread` cover."""

    @classmethod
    def of(cls, data: Any, estimator: str) -> Self:
        if estimator != "precomputed":
            source = as_labeled(data, ("volume", "region"))
            square = source.values.shape[0] == source.values.shape[1]
            if source.axes == ("region", "region") or (square and np.allclose(source, source.values.T, equal_nan=True)):
                hint = ', or estimator = "precomputed" where that is on offer' * (estimator in ESTIMATORS)
                raise InputError(f"The input is a matrix, not signals; give volumes x regions{hint}.")
            return cls(source, estimator, *standardise(source.values))
        source = as_labeled(data, ("region", "region"))
        measure, values = source.metadata.get("RelationshipMeasure", "correlation"), source.values
        if not _holds_correlations(measure):
            raise InputError(f"The input holds {measure}, but a correlation or covariance matrix is needed.")
        if values.shape[0] == values.shape[1] and (usable := values.diagonal() > 0).sum() > 1:
            spread = np.sqrt(values.diagonal()[usable])
            matrix = among(values, usable) / np.outer(spread, spread)
            if np.abs(matrix - matrix.T).max() < 1e-6:
                return cls(source, estimator, (matrix + matrix.T) / 2, spread, usable)
        raise InputError(
            "A precomputed input must be a symmetric correlation or covariance matrix of 2 regions or more, with its "
            "diagonal, and with n/a only in whole rows and columns."
        )

    @property
    def measure(self) -> str:
        if self.estimator in ESTIMATORS:
            return measure_name(ESTIMATORS[self.estimator].label, "correlation")
        given = self.source.metadata.get("RelationshipMeasure", "precomputed correlation")
        return measure_name(given.removesuffix("covariance"), "correlation") if "covariance" in given else given

    @property
    def n_volumes(self) -> int | None:
        return self.source.metadata.get("NumberOfVolumes") if self.estimator == "precomputed" else len(self.values)

    def part(self, volumes: Array) -> Self:
        """Some volumes of this run's usable regions, as a run of their own."""
        about = shortened_metadata(self.source, len(volumes), len(self.values))
        source = LabeledArray(volumes, self.source.axes, {"region": self.source.columns[self.usable]}, about)
        return type(self)(source, self.estimator, *standardise(volumes))

    def only(self, regions: Array) -> Self:
        """Without the source's regions that the mask does not choose."""
        if (chosen := regions[self.usable]).all():
            return self
        if chosen.sum() < 2:
            raise InputError(f"A run is left with {chosen.sum()} of the regions that are analysed; it needs 2.")
        values = among(self.values, chosen) if self.estimator == "precomputed" else self.values[:, chosen]
        return replace(self, values=values, spread=self.spread[chosen], usable=self.usable & regions)

    def estimate(self) -> tuple[Array, dict[str, Any]]:
        return (self.values, {}) if self.estimator == "precomputed" else ESTIMATORS[self.estimator].fit(self.values)

    def labelled(self, matrix: Array, metadata: dict[str, Any]) -> LabeledArray:
        """A symmetric matrix of the usable regions, as one of all the source's regions."""
        metadata = self.source.inherited() | metadata | UNDIRECTED | {"NumberOfVolumes": self.n_volumes}
        return LabeledArray(
            padded(matrix, self.usable), ("region", "region"), {"region": self.source.columns}, metadata
        )

    def check_invertible(self, matrix: Array, details: dict[str, Any]) -> None:
        """Raise as `invert` would."""
        if not _is_shrunk(details):
            self.invert(matrix, details)

    def invert(self, matrix: Array, details: dict[str, Any]) -> Array:
        """The inverse of this run's estimate, or of a block of it; `InputError` if it has none."""
        # Filtered signals can look invertible because of rounding, so their degrees of freedom count too.
        degrees = self.source.metadata.get("DegreesOfFreedom") if self.measure == "Pearson correlation" else None
        if degrees is None or degrees >= len(matrix):
            with suppress(np.linalg.LinAlgError):
                return inverse(matrix, checked=not _is_shrunk(details))
        volumes = "" if self.estimator == "precomputed" else f" from {len(self.values)} volumes"
        left = "" if degrees is None else f" with {degrees:.0f} degrees of freedom"
        raise InputError(
            f"The covariance of {len(matrix)} regions{volumes}{left} is rank-deficient, so it has no inverse; use "
            f'estimator = "ledoit_wolf"{" for the input" * (self.estimator == "precomputed")}.'
        )


class FromCorrelations(Method):
    """A method with an `estimator` field, which takes either signals or correlation matrices."""

    def reading(self, source: Method | None) -> Self:
        precomputed = (estimator := self.settings()["estimator"]) == "precomputed"
        if source is None:
            if precomputed:
                raise InputError('estimator = "precomputed" needs an input that is a matrix, not signals.')
            return self
        if not self._can_read(source):
            found = getattr(source, "measure", "other measures")
            raise InputError(f"it gives {found}, but signals, correlations or covariances are needed.")
        if not precomputed and estimator != self.parameters()["estimator"].default:
            raise InputError("its matrices are used as they are; leave estimator out, or set it there.")
        return self.replace(estimator="precomputed")

    def _can_read(self, source: Method) -> bool:
        return _holds_correlations(getattr(source, "measure", ""))


def describe_estimate(estimator: str) -> str:
    """For a methods text, after "correlation matrices"."""
    return f" estimated {ESTIMATORS[estimator].prose}" if estimator in ESTIMATORS else ""
