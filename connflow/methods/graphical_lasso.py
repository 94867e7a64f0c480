"""The graphical lasso as a scikit-learn estimator."""

import warnings
from typing import Annotated, Any, Self

import numpy as np
from annotated_types import Ge
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from connflow.errors import InputError
from connflow.labeled import as_labeled
from connflow.methods.estimators import UsableRun
from connflow.methods.gaussian import among, inverse, log_likelihood, padded
from connflow.methods.sparse.selection import Selection, fit_sparse
from connflow.methods.sparse.solver import DEFAULT_SWEEPS, DEFAULT_TOLERANCE, NOT_CONVERGED, SparseFit
from connflow.methods.threads import one_blas_thread
from connflow.parameters import Iterations, Method, Tolerance

#: Below this, the precision of singular data would be made of rounding error.
Alpha = Annotated[float, Ge(1e-8)]


class SparseEstimator(Method):
    """What the sparse estimators know after `fit`: `alpha_`, `duality_gap_`, `n_iter_` and `converged_`; and after
    cross-validation, `cv_alphas_`, `cv_scores_` and `alpha_at_grid_end_`."""

    def _remember(self, fit: SparseFit, selection: Selection | None) -> None:
        self.alpha_, self.duality_gap_, self.n_iter_, self.converged_ = fit.alpha, fit.gap, fit.n_sweeps, fit.converged
        self.cv_alphas_ = selection.alphas if selection else None
        self.cv_scores_ = selection.scores if selection else None
        self.alpha_at_grid_end_ = bool(selection and selection.at_floor)
        if not fit.converged:
            warnings.warn(f"{NOT_CONVERGED} The duality gap is {fit.gap:.2g}.", ConvergenceWarning, stacklevel=3)


class GraphicalLasso(SparseEstimator):
    """The sparse inverse of one run's correlation matrix, with no penalty on the diagonal.

    `fit` sets `precision_` and its inverse `covariance_`, with NaN for constant or incomplete regions.
    """

    alpha: Alpha | None = None
    """The penalty. By default it is cross-validated on five contiguous blocks of time."""
    tol: Tolerance = DEFAULT_TOLERANCE
    """The duality gap at which the fit stops."""
    max_iter: Iterations = DEFAULT_SWEEPS
    """The most sweeps over the regions."""

    @one_blas_thread()
    def fit(self, timeseries: Any, y: None = None) -> Self:
        """Volumes x regions in. Empty rows are skipped."""
        self.check_parameters()
        run = UsableRun.of(timeseries, "graphical_lasso")
        usable = run.usable
        fit, selection = fit_sparse([run.values], self.alpha, self.tol, self.max_iter)
        self._remember(fit, selection)
        self.precision_ = padded(fit.precisions[0], usable)
        self.covariance_ = padded(inverse(fit.precisions[0]), usable)
        self._regions, self._usable, self._spread = run.source.columns, usable, run.spread
        self._mean = np.nanmean(run.source.values[:, usable], axis=0)
        return self

    def score(self, timeseries: Any, y: None = None) -> float:
        """Log-likelihood per volume of further signals, standardised like those of the fit."""
        check_is_fitted(self)
        signals = as_labeled(timeseries, ("volume", "region"))
        values = signals.values
        if values.shape[1] != len(self._usable):
            raise InputError(f"The fit had {len(self._usable)} regions, but these signals have {values.shape[1]}.")
        if signals.columns.is_unique and set(signals.columns) == set(self._regions):
            values = values[:, signals.columns.get_indexer(self._regions)]
        scores = (values[np.isfinite(values).any(axis=1)][:, self._usable] - self._mean) / self._spread
        return log_likelihood(scores, among(self.precision_, self._usable))
