"""Choosing an estimator by how well it predicts volumes that it has not seen."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, NamedTuple, get_args

import numpy as np
import pandas as pd
from annotated_types import Ge, MinLen

from connflow.errors import InputError, counted
from connflow.labeled import Array, LabeledArray
from connflow.methods.cohort import Cohort, person_numbers, run_names
from connflow.methods.estimators import ESTIMATORS, UsableRun
from connflow.methods.gaussian import N_FOLDS, hold_out, log_likelihood
from connflow.methods.sparse.selection import select_alpha
from connflow.methods.sparse.solver import DEFAULT_SWEEPS, SparseProblem
from connflow.methods.threads import in_threads, one_blas_thread
from connflow.parameters import Method, Seed

Candidate = Literal["empirical", "ledoit_wolf", "oas", "graphical_lasso", "graphical_lasso_cohort", "group_sparse"]
_GAP = 1e-6
#: Enough to cross-validate again within a training set.
_FEWEST_VOLUMES = 3 * N_FOLDS


class Comparison(NamedTuple):
    results: LabeledArray
    """Estimators x (n, log_likelihood, difference, standard_error, n_best)."""
    likelihoods: LabeledArray
    """Participants x estimators."""


class EstimatorComparison(Method):
    """Each estimator's log-likelihood of held-out volumes, on five contiguous blocks of time.

    Penalties are cross-validated again within each training set, so no estimator sees the block that scores it.
    """

    estimators: Annotated[list[Candidate], MinLen(1)] | None = None
    """By default all. "graphical_lasso" has an alpha for each run, and "graphical_lasso_cohort" one for all."""
    n_participants: Annotated[int, Ge(1)] = 20
    """This many people are drawn, with one run each: nested cross-validation is slow."""
    random_state: Seed = 0
    """Seed of that draw. In a study it defaults to --random-seed."""

    def draw(self, participants: Sequence[str] | None, n_runs: int) -> Array:
        """The positions of the runs that are compared."""
        order = np.random.default_rng(self.random_state).permutation(n_runs)
        _, firsts = np.unique(person_numbers(participants, n_runs)[order], return_index=True)
        return np.sort(np.random.default_rng(self.random_state).permutation(order[firsts])[: self.n_participants])

    @one_blas_thread()
    def compute(
        self, runs: Sequence[Any], *, participants: Sequence[str] | None = None, n_threads: int = 1
    ) -> Comparison:
        """`participants` says whose each run is. Likelihoods are in nats per volume."""
        self.check_parameters()
        drawn = self.draw(participants, len(runs))
        people = [name for at, name in enumerate(run_names(participants, len(runs))) if at in drawn]
        cohort = Cohort([runs[at] for at in drawn], "empirical", people)
        cohort.check_lengths(_FEWEST_VOLUMES)
        names, scores = list(dict.fromkeys(self.estimators or get_args(Candidate))), cohort.scores()
        values, converged = np.zeros((len(drawn), len(names))), True
        for fold in range(N_FOLDS):
            training, held_out = zip(*(hold_out(run, fold) for run in scores), strict=True)
            for column, name in enumerate(names):
                if name in ESTIMATORS:
                    each = [_closed_form(name, run, fold) for run in cohort.runs]
                else:
                    precisions, done = _sparse(name, training, n_threads)
                    each, converged = list(map(log_likelihood, held_out, precisions)), converged and done
                values[:, column] += np.array(each) / N_FOLDS
        table = pd.DataFrame(values, pd.Index(people), pd.Index(names))
        about = cohort.describe()
        about |= {"Units": "nats per volume", "Converged": converged}
        about["Notes"] += ["Some sparse fits did not converge, so their scores may be off."] * (not converged)
        labels = {"participant_id": table.index, "estimator": table.columns}
        return Comparison(_ranking(table, about), LabeledArray(values, ("participant_id", "estimator"), labels, about))


def _closed_form(name: str, run: UsableRun, fold: int) -> float:
    """NaN if the estimate has no inverse."""
    training, held_out = hold_out(run.values, fold)
    part = replace(run, estimator=name).part(training)
    try:
        return log_likelihood(held_out[:, part.usable], part.invert(*part.estimate()))
    except InputError:
        return np.nan


def _sparse(name: str, training: Sequence[Array], n_threads: int) -> tuple[list[Array], bool]:
    """Each run's precision, and whether all fits converged."""
    problems = [training] if name == "group_sparse" else [[run] for run in training]
    shared = None if name == "graphical_lasso" else select_alpha(problems, n_threads=n_threads)

    def fit(runs: Sequence[Array]) -> tuple[Array, bool]:
        selection = shared or select_alpha([runs])
        result = SparseProblem(runs).solve(selection.alpha, _GAP, DEFAULT_SWEEPS)
        return result.precisions, result.converged and selection.converged

    stacks, converged = zip(*in_threads(fit, problems, n_threads), strict=True)
    return [precision for stack in stacks for precision in stack], all(converged)


def _ranking(table: pd.DataFrame, about: dict[str, Any]) -> LabeledArray:
    """A mean over fewer people would not be comparable, so an estimator that failed in anybody gets none."""
    means = table.mean(skipna=False).sort_values(ascending=False, kind="stable")
    if means.isna().all():
        raise InputError("The signals are rank-deficient, so the empirical estimate has no inverse; add an estimator.")
    differences = table.sub(table[best := means.index[0]], axis=0)
    results = pd.DataFrame(
        {
            "n": table.count(),
            "log_likelihood": means,
            "difference": differences.mean(skipna=False),
            "standard_error": differences.sem(skipna=False),
            "n_best": table.eq(table.max(axis=1), axis=0).sum(),
        }
    ).loc[means.index]
    summary = f"On average over {counted(len(table), 'participant')}, {best} predicts held-out volumes best"
    if means.count() > 1:
        summary += f", by {means.iloc[0] - means.iloc[1]:.2f} nats per volume over {means.index[1]}"
    else:
        summary = f"Only {best} has a score, so there is nothing to rank"
    notes = [
        f"{name} has no inverse in {len(table) - count} of {len(table)} runs, and so no score."
        for name, count in table.count().items()
        if count < len(table)
    ]
    labels = {"estimator": results.index, "statistic": results.columns}
    metadata = about | {"Summary": f"{summary}.", "Notes": notes + about["Notes"]}
    return LabeledArray(results.to_numpy(float), ("estimator", "statistic"), labels, metadata)
