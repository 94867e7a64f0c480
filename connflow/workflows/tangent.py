"""The tangent space."""

from typing import Any

from connflow.interfaces.tangent import FitTangent
from connflow.methods.cohort import MISSING_PROSE
from connflow.methods.estimators import describe_estimate
from connflow.methods.tangent import Tangent
from connflow.workflows.engine import Step, wrap


def init_tangent_wf(method: Tangent, *, saved: bool = False, name: str = "tangent_wf") -> Any:
    """Each run's residual from the group's Riemannian mean or, if `saved`, from that of an earlier cohort.

    Inputs
    ------
    timeseries, runs
        A file of denoised signals (or a precomputed matrix) for each run, and optionally a dict with its
        participant_id.
    reference
        Only if `saved`: the reference of the earlier fit.

    Outputs
    -------
    reference
        The Riemannian mean.
    matrices
        Each run's residual.
    """
    whose = "an earlier cohort" if saved else "all participants"
    missing = "Regions that the reference lacks were dropped, and other missing regions were treated as uncorrelated."
    prose = (
        f"Correlation matrices{describe_estimate(method.estimator)} were projected into the tangent space at "
        f"the Riemannian mean of {whose} [@varoquaux2010]. {missing if saved else MISSING_PROSE}"
    )
    fit = Step(FitTangent(**method.settings()), name="fit", mem_gb=1)
    return wrap(name, fit, ["timeseries", "runs", *["reference"] * saved], ["reference", "matrices"], prose)
