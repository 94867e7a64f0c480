"""Held-out likelihood of the estimators."""

from typing import Any

from connflow.interfaces.estimator_comparison import CompareEstimators
from connflow.methods.estimator_comparison import EstimatorComparison
from connflow.workflows.engine import Step, wrap


def init_compare_estimators_wf(method: EstimatorComparison, *, name: str = "compare_estimators_wf") -> Any:
    """Rank the estimators by the likelihood of volumes that they have not seen.

    Inputs
    ------
    timeseries, runs
        A file of denoised signals for each run, and optionally a dict with its participant_id.

    Outputs
    -------
    results
        A row per estimator, best first.
    likelihoods
        Participants x estimators.
    """
    prose = (
        "Covariance estimators were compared by the Gaussian log-likelihood of held-out volumes [@varoquaux2013], in "
        f"five contiguous blocks of one run of up to {method.n_participants} participants drawn at random. Penalties "
        "were cross-validated within each training set."
    )
    compare = Step(CompareEstimators(**method.settings()), name="compare", mem_gb=1)
    return wrap(name, compare, ["timeseries", "runs"], ["results", "likelihoods"], prose)
