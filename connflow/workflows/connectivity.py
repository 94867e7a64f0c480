"""Connectivity matrices."""

from typing import Any

from connflow.interfaces.connectivity import EstimateConnectivity
from connflow.interfaces.group_sparse import EstimateCohortConnectivity
from connflow.methods.connectivity import Connectivity
from connflow.methods.estimators import ESTIMATORS
from connflow.methods.sparse.selection import describe_penalty
from connflow.methods.sparse.solver import DEFAULT_TOLERANCE
from connflow.workflows.engine import Step, wrap


def _describe(method: Connectivity) -> str:
    kind = "Pearson correlation" if method.measure == "Pearson correlation" else method.kind.replace("_", " ")
    start = f"Connectivity was estimated for each run as the {kind} of each pair of regions,"
    if not method.is_sparse:
        return f"{start} {ESTIMATORS[method.chosen_estimator].prose}."
    scope = "once for all runs" if method.alpha == "cohort" else "for each run"
    penalty = describe_penalty(
        None if method.alpha == "cohort" else method.alpha, scope, method.tol or DEFAULT_TOLERANCE
    )
    return f"{start} by the graphical lasso of the standardised signals [@friedman2008]. {penalty}"


def init_connectivity_wf(method: Connectivity, *, name: str = "connectivity_wf") -> Any:
    """One run's connectivity matrix.

    Inputs
    ------
    timeseries
        Denoised regional signals.

    Outputs
    -------
    matrix
        Regions x regions.
    """
    estimate = Step(EstimateConnectivity(**method.settings()), name="estimate")
    return wrap(name, estimate, ["timeseries"], ["matrix"], _describe(method))


def init_cohort_connectivity_wf(method: Connectivity, *, name: str = "cohort_connectivity_wf") -> Any:
    """Every run's graphical lasso at one penalty, for a method with alpha = "cohort".

    Inputs
    ------
    timeseries, runs
        A file of denoised signals for each run, and optionally a dict with its participant_id.

    Outputs
    -------
    alphas
        The penalties that were tried, with their held-out log-likelihood.
    matrices
        Regions x regions, for each run.
    """
    estimate = Step(EstimateCohortConnectivity(**method.settings()), name="estimate", mem_gb=1)
    return wrap(name, estimate, ["timeseries", "runs"], ["alphas", "matrices"], _describe(method))
