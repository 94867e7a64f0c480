"""L1-regularised windows: minimise  tr(R Q) - log det Q + alpha sum |Q|,  diagonal included, for each window's R."""

import numpy as np

from connflow.errors import Excluded
from connflow.labeled import Array
from connflow.methods.dynamics.tapers import Tapers
from connflow.methods.gaussian import inverse, log_likelihood
from connflow.methods.sparse.solver import DEFAULT_SWEEPS, SparseProblem

GRID = np.geomspace(1, 0.01, 14)
N_PROBES = 10
_GAP_PER_REGION = 1e-9
#: A volume with less than this share of a window's peak weight counts as outside it.
_OUTSIDE = 1e-2


class WindowSolver:
    """Each solution starts from that of the window before."""

    def __init__(self, usable: Array) -> None:
        sources, targets = np.triu_indices(len(usable), 1)
        self._edges, self._size = usable[sources] & usable[targets], int(usable.sum())
        self._upper = np.triu_indices(self._size, 1)
        self._problem: SparseProblem | None = None
        self.converged = True

    def precision(self, fisher_z: Array, alpha: float, gap_per_region: float = _GAP_PER_REGION) -> Array:
        """Penalising the diagonal adds alpha to that of R. Scaled back to 1, this is the ordinary graphical lasso."""
        matrix = np.eye(self._size)
        matrix[self._upper] = matrix.T[self._upper] = np.tanh(fisher_z[self._edges].astype(float)) / (1 + alpha)
        self._problem = SparseProblem.of_correlation(matrix, self._problem)
        fit = self._problem.solve(alpha / (1 + alpha), gap_per_region * self._size, DEFAULT_SWEEPS)
        self.converged &= fit.converged
        return fit.precisions[0] / (1 + alpha)

    def regularise(self, fisher_z: Array, alpha: float, *, partial: bool) -> None:
        """Replace one window's Fisher z, in place."""
        precision = self.precision(fisher_z, alpha)
        matrix = precision if partial else inverse(precision)
        scale = matrix.diagonal() ** -0.5
        values = (matrix * scale * scale[:, None])[self._upper]
        fisher_z[self._edges] = np.arctanh(0.0 - values if partial else values)


def choose_alpha(windows: Array, missing: Array, tapers: Tapers, scores: Array, kept: Array, usable: Array) -> float:
    """The alpha under which some evenly spaced windows best predict the z-scores of the volumes outside them."""
    present = np.flatnonzero(~missing)
    likelihoods = []
    for window in np.unique(present[np.linspace(0, len(present) - 1, N_PROBES).round().astype(int)]):
        weights, solver = tapers.weights(window), WindowSolver(usable)
        if len(rest := scores[kept & (weights < _OUTSIDE * weights.max())][:, usable]):
            likelihoods.append([log_likelihood(rest, solver.precision(windows[window], alpha, 1e-5)) for alpha in GRID])
    if not likelihoods:
        raise Excluded("No volume lies outside the windows, so alpha cannot be cross-validated; give a number.")
    return float(GRID[np.mean(likelihoods, axis=0).argmax()])
