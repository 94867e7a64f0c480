"""Choosing alpha by the likelihood of contiguous blocks of time that the fit has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from connflow.labeled import Array, LabeledArray
from connflow.methods.gaussian import N_FOLDS, hold_out, log_likelihood
from connflow.methods.sparse.solver import DEFAULT_SWEEPS, NOT_CONVERGED, SparseFit, SparseProblem
from connflow.methods.threads import in_threads

#: As shares of the largest alpha. On band-passed data the likelihood can rise all the way to zero.
GRID = np.geomspace(1, 0.01, 16)
#: Small alphas cost most, so the search ends once this many in a row have scored worse than the best.
_PATIENCE = 2
_GAP_PER_REGION = 1e-6
AT_FLOOR = "The held-out likelihood was still rising at the smallest alpha tried, 1% of the largest, which was used."


@dataclass(frozen=True, eq=False)
class Selection:
    alphas: Array
    """Those that were tried, largest first."""
    scores: Array
    """Held-out log-likelihood per volume."""
    converged: bool

    @property
    def alpha(self) -> float:
        return float(self.alphas[self.scores.argmax()])

    @property
    def at_floor(self) -> bool:
        return bool(self.scores.argmax() == len(GRID) - 1)


def select_alpha(problems: Sequence[Sequence[Array]], weights: Array | None = None, n_threads: int = 1) -> Selection:
    """The one alpha that is best, on weighted average, for these problems: each a list of z-scores fitted together."""
    alphas = GRID * max(SparseProblem(runs).largest_alpha for runs in problems)
    folds: list[tuple[Sequence[Array], int, list[float]]] = [
        (runs, fold, []) for runs, fold in product(problems, range(N_FOLDS))
    ]
    shares, needed, converged = None if weights is None else np.repeat(weights, N_FOLDS), 1, True

    def extend(fold: tuple[Sequence[Array], int, list[float]]) -> bool:
        return _extend(*fold, alphas, needed)

    # One fold at a time keeps memory low. A fold that stopped short of the common optimum is taken up again.
    while short := [fold for fold in folds if len(fold[2]) < needed]:
        converged &= all(in_threads(extend, short, n_threads))
        known = min(len(curve) for _, _, curve in folds)
        scores = np.average([curve[:known] for _, _, curve in folds], axis=0, weights=shares)
        needed = _enough(scores)
    return Selection(alphas[: len(scores)], scores, converged)


def _enough(scores: Any) -> int:
    """How many alphas must have been tried before the best of these scores counts. Empty graphs tie."""
    return min(len(scores) - int(np.argmax(np.round(scores, 9)[::-1])) + _PATIENCE, len(GRID))


def _extend(runs: Sequence[Array], fold: int, curve: list[float], alphas: Array, needed: int) -> bool:
    """Add one fold's scores to its curve. Returns whether all fits converged."""
    training, held_out = zip(*(hold_out(run, fold) for run in runs), strict=True)
    problem, converged = SparseProblem(training), True
    while len(curve) < needed or len(curve) < _enough(curve):
        fit = problem.solve(alphas[len(curve)], _GAP_PER_REGION * runs[0].shape[1], DEFAULT_SWEEPS)
        curve.append(float(problem.weights @ list(map(log_likelihood, held_out, fit.precisions))))
        converged &= fit.converged
    return converged


def fit_sparse(
    runs: Sequence[Array], alpha: float | None, tolerance: float, most_sweeps: int, n_threads: int = 1
) -> tuple[SparseFit, Selection | None]:
    """Fit z-scores together, at `alpha` or else at the cross-validated one."""
    selection = None
    if alpha is None:
        selection = select_alpha([runs], n_threads=n_threads)
        alpha = selection.alpha
    return SparseProblem(runs).solve(alpha, tolerance, most_sweeps), selection


def describe_selection(selection: Selection | None) -> dict[str, Any]:
    if selection is None:
        return {"AlphaChosenBy": "user", "Notes": []}
    unsure = "Some fits of the cross-validation did not converge, so alpha may not be the best."
    return {
        "Alpha": selection.alpha,
        "AlphaChosenBy": "cross-validation",
        "AlphaAtGridEnd": selection.at_floor,
        "Notes": [AT_FLOOR] * selection.at_floor + [unsure] * (not selection.converged),
    }


def describe_fit(fit: SparseFit, selection: Selection | None) -> dict[str, Any]:
    """What a sidecar says of a sparse fit."""
    about = describe_selection(selection) | fit.describe()
    return about | {"Notes": about["Notes"] + [NOT_CONVERGED] * (not fit.converged)}


def selection_table(alpha: float, selection: Selection | None, metadata: dict[str, Any]) -> LabeledArray:
    """Alphas x (alpha, log_likelihood, chosen); a given alpha has one row and no likelihood."""
    alphas, scores = (selection.alphas, selection.scores) if selection else (np.array([alpha]), np.array([np.nan]))
    labels = {"statistic": pd.Index(["alpha", "log_likelihood", "chosen"])}
    return LabeledArray(np.column_stack([alphas, scores, alphas == alpha]), ("step", "statistic"), labels, metadata)


def describe_penalty(alpha: float | None, scope: str, tolerance: float) -> str:
    """For a methods text. `scope` says for whom a cross-validated alpha is chosen."""
    chosen = (
        f"The penalty was chosen {scope} by the held-out likelihood in five contiguous blocks of time, among "
        f"{len(GRID)} values from the smallest that leaves no edge down to 1% of it"
    )
    return (
        f"{chosen if alpha is None else f'The penalty was {alpha:g}'}; the diagonal was not penalised, and fits "
        f"stopped at a duality gap of {tolerance:g}."
    )
