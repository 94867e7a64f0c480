"""Sparse connectomes that share their edges across runs."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from connflow.errors import counted
from connflow.methods.cohort import Cohort, JointFit
from connflow.methods.connectivity import Kind, from_precision, labelled_matrix
from connflow.methods.estimators import measure_name
from connflow.methods.gaussian import FEWEST_TO_FOLD
from connflow.methods.graphical_lasso import Alpha, SparseEstimator
from connflow.methods.sparse.selection import Selection, describe_fit, fit_sparse, selection_table
from connflow.methods.sparse.solver import DEFAULT_SWEEPS, SparseFit
from connflow.methods.threads import one_blas_thread
from connflow.parameters import Iterations, Tolerance


class GroupSparse(SparseEstimator):
    """A sparse precision matrix for each run, all with the same edges (the l21 estimator).

    Runs count by their number of kept volumes. A region missing in over 5% of people is dropped.
    """

    kind: Kind = "partial_correlation"
    """What each run's matrix holds."""
    alpha: Alpha | None = None
    """The penalty. By default it is cross-validated on five contiguous blocks of each run. The same value
    penalises more in a larger cohort."""
    tol: Tolerance = 1e-6
    """The duality gap at which the fit stops."""
    max_iter: Iterations = DEFAULT_SWEEPS
    """The most sweeps over the regions."""

    @property
    def measure(self) -> str:
        return measure_name("group-sparse ", self.kind)

    def _solve(
        self, runs: Sequence[Any], participants: Sequence[str] | None, n_threads: int
    ) -> tuple[Cohort, SparseFit, Selection | None]:
        self.check_parameters()
        cohort = Cohort(runs, "group_sparse", participants)
        if self.alpha is None:
            cohort.check_lengths(FEWEST_TO_FOLD)
        return cohort, *fit_sparse(cohort.scores(), self.alpha, self.tol, self.max_iter, n_threads)

    @one_blas_thread()
    def fit(
        self, runs: Sequence[Any], y: None = None, *, participants: Sequence[str] | None = None, n_threads: int = 1
    ) -> Self:
        """Sets `precisions_`, runs x regions x regions: the inverse correlation matrices, with NaN where missing."""
        cohort, fit, selection = self._solve(runs, participants, n_threads)
        self._remember(fit, selection)
        own = (run.labelled(cohort.own(at, fit.precisions[at]), {}) for at, run in enumerate(cohort.runs))
        self.precisions_ = np.array([matrix.in_order(cohort.regions) for matrix in own])
        return self

    @one_blas_thread()
    def compute(
        self, runs: Sequence[Any], *, participants: Sequence[str] | None = None, n_threads: int = 1
    ) -> JointFit:
        """The alphas that were tried, and each run's matrix. `participants` says whose each run is."""
        cohort, fit, selection = self._solve(runs, participants, n_threads)
        details, about = describe_fit(fit, selection), cohort.describe()
        notes = details.pop("Notes") + about["Notes"]
        details["RelationshipMeasure"] = self.measure
        matrices = [
            labelled_matrix(
                run,
                from_precision(cohort.own(at, fit.precisions[at]), self.kind),
                self.kind,
                details | cohort.describe_run(at),
            )
            for at, run in enumerate(cohort.runs)
        ]
        summary = (
            f"With {'the cross-validated ' if selection else ''}alpha = {fit.alpha:.3g}, {details['Density']:.0%} of "
            f"the edges between {cohort.size} regions are kept in {counted(len(runs), 'run')}."
        )
        about |= details | {"Summary": summary, "Notes": notes}
        return JointFit(selection_table(fit.alpha, selection, about), matrices)
