"""Connectivity matrices: second-order statistics of regional signals."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from connflow.errors import InputError, counted
from connflow.labeled import Array, LabeledArray
from connflow.methods.cohort import JointFit, blaming, person_weights, run_names
from connflow.methods.estimators import ESTIMATORS, UsableRun, measure_name
from connflow.methods.gaussian import FEWEST_TO_FOLD, check_length, inverse
from connflow.methods.graphical_lasso import Alpha
from connflow.methods.sparse.selection import (
    describe_fit,
    describe_selection,
    fit_sparse,
    select_alpha,
    selection_table,
)
from connflow.methods.sparse.solver import DEFAULT_SWEEPS, DEFAULT_TOLERANCE
from connflow.methods.threads import in_threads, one_blas_thread
from connflow.parameters import Iterations, Method, Tolerance

Kind = Literal["correlation", "partial_correlation", "covariance", "precision"]
#: The kinds that are made from the inverse of the correlation matrix.
INVERSE_KINDS = ("partial_correlation", "precision")


class Connectivity(Method):
    """A region x region matrix for each run, from its kept volumes.

    Signals are standardised before any shrinkage or penalty; covariance and precision then get their scale back.
    """

    kind: Kind = "correlation"
    """What the matrix holds. The graphical lasso makes partial correlation and precision sparse, not the other two."""
    estimator: Literal["empirical", "ledoit_wolf", "oas", "graphical_lasso"] | None = None
    """By default "empirical" (no shrinkage) for correlation and covariance, and "ledoit_wolf" for
    partial correlation and precision."""
    alpha: Alpha | Literal["cohort"] | None = None
    """The graphical lasso's penalty. By default it is cross-validated in each run. "cohort" cross-validates one
    value for all runs, at the group level: use it when people are to be compared."""
    tol: Tolerance | None = None
    """The duality gap at which the graphical lasso stops; by default 1e-8."""
    max_iter: Iterations | None = None
    """The graphical lasso's most sweeps over the regions; by default 100."""

    def _check_together(self) -> None:
        given = [key for key in ("alpha", "tol", "max_iter") if getattr(self, key) is not None]
        if given and not self.is_sparse:
            raise InputError(*(f'{key}: this key needs estimator = "graphical_lasso".' for key in given))

    @property
    def is_sparse(self) -> bool:
        return self.estimator == "graphical_lasso"

    @property
    def chosen_estimator(self) -> str:
        return self.estimator or ("ledoit_wolf" if self.kind in INVERSE_KINDS else "empirical")

    @property
    def measure(self) -> str:
        label = "graphical lasso " if self.is_sparse else ESTIMATORS[self.chosen_estimator].label
        return measure_name(label, self.kind)

    @one_blas_thread()
    def compute(self, timeseries: Any) -> LabeledArray:
        """Volumes x regions in. Empty rows are skipped; a constant or incomplete region gives NaN."""
        self.check_parameters()
        run = UsableRun.of(timeseries, self.chosen_estimator)
        matrix, details = self.estimate(run)
        return labelled_matrix(run, matrix, self.kind, details | {"RelationshipMeasure": self.measure})

    def estimate(self, run: UsableRun) -> tuple[Array, dict[str, Any]]:
        """The correlation matrix or, if the kind needs it, its inverse; and what the sidecar should say of the fit."""
        if not self.is_sparse:
            matrix, details = run.estimate()
            return run.invert(matrix, details) if self.kind in INVERSE_KINDS else matrix, details
        if self.alpha == "cohort":
            raise InputError('alpha = "cohort" needs all runs at once; use compute_cohort, or give a number.')
        stop = self.tol or DEFAULT_TOLERANCE, self.max_iter or DEFAULT_SWEEPS
        fit, selection = fit_sparse([run.values], self.alpha, *stop)
        return from_precision(fit.precisions[0], self.kind), describe_fit(fit, selection) | {
            "AlphaPerRun": bool(selection)
        }

    @one_blas_thread()
    def compute_cohort(
        self, runs: Sequence[Any], *, participants: Sequence[str] | None = None, n_threads: int = 1
    ) -> JointFit:
        """With alpha = "cohort": the alphas that were tried, and each run's matrix at the best of them."""
        self.check_parameters()
        if self.alpha != "cohort":
            raise InputError('compute_cohort needs estimator = "graphical_lasso" and alpha = "cohort".')
        weights = person_weights(participants, len(runs))
        scores = []
        for name, run in zip(run_names(participants, len(runs)), runs, strict=True):
            with blaming(name):
                scores.append(UsableRun.of(run, "graphical_lasso").values)
                check_length(scores[-1], FEWEST_TO_FOLD)
        selection = select_alpha([[run] for run in scores], weights, n_threads)
        matrices = in_threads(self.replace(alpha=selection.alpha).compute, runs, n_threads)
        about = describe_selection(selection)
        for matrix in matrices:
            matrix.metadata.update({key: about[key] for key in ("AlphaChosenBy", "AlphaAtGridEnd")})
        density = np.median([matrix.metadata["Density"] for matrix in matrices])
        summary = (
            f"Cross-validation in {counted(len(runs), 'run')} chose alpha = {selection.alpha:.3g}, "
            f"which keeps a median of {density:.0%} of the edges."
        )
        return JointFit(selection_table(selection.alpha, selection, about | {"Summary": summary}), matrices)


def from_precision(precision: Array, kind: str) -> Array:
    return precision if kind in INVERSE_KINDS else inverse(precision)


def labelled_matrix(run: UsableRun, matrix: Array, kind: str, details: dict[str, Any]) -> LabeledArray:
    """A matrix of this kind, from the correlation matrix of the run's usable regions or from its inverse."""
    inverted, normalised = kind in INVERSE_KINDS, kind.endswith("correlation")
    scale = 1 / np.sqrt(matrix.diagonal()) if normalised else 1 / run.spread if inverted else run.spread
    factors = np.outer(scale, -scale if normalised and inverted else scale)
    matrix = np.multiply(factors, matrix, out=factors)
    if normalised:
        np.clip(matrix, -1, 1, out=matrix)
        np.fill_diagonal(matrix, 1)
        matrix += 0.0  # an absent edge is 0, not -0
    about = {
        "Estimator": run.estimator,
        "Scale": "correlation" if normalised else "linear",
        "ValidDiagonal": not normalised,
    }
    return run.labelled(matrix, details | about | ({"Sparse": True} if inverted and "Alpha" in details else {}))
