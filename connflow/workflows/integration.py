"""Integration within and between networks."""

from typing import Any

from connflow.interfaces.integration import MeasureCohortIntegration, MeasureIntegration
from connflow.methods.cohort import MOST_MISSING
from connflow.methods.estimators import describe_estimate
from connflow.methods.integration import Integration
from connflow.workflows.engine import Step, wrap


def _describe(method: Integration) -> str:
    return (
        f"From correlation matrices{describe_estimate(method.estimator)}, the integration of each network "
        "was computed as the Gaussian entropy that it lacks compared with independent regions, and the mutual "
        "information of two networks as the integration of their union less that of each [@marrelec2008]. A network "
        "was left out of a run that lacked one of its regions."
    )


def init_integration_wf(method: Integration, *, name: str = "integration_wf") -> Any:
    """One run's integration within networks, and mutual information between them.

    Inputs
    ------
    timeseries
        Denoised signals, or a precomputed matrix, whose regions have networks.

    Outputs
    -------
    matrix
        Networks x networks: integration on the diagonal, mutual information elsewhere.
    networks
        Networks x (n_regions, entropy, integration).
    """
    measure = Step(MeasureIntegration(**method.settings()), name="measure")
    return wrap(name, measure, ["timeseries"], ["matrix", "networks"], _describe(method))


def init_cohort_integration_wf(method: Integration, *, name: str = "cohort_integration_wf") -> Any:
    """The same for all runs, on the same regions and equal numbers of volumes.

    Inputs
    ------
    timeseries, runs
        A file of denoised signals (or a precomputed matrix) for each run, and optionally a dict with its
        participant_id.

    Outputs
    -------
    means
        Networks x (n_regions, entropy, integration), averaged over people.
    matrices, networks
        For each run, the outputs of `init_integration_wf`.
    """
    prose = f"{_describe(method)} Regions missing in over {MOST_MISSING:.0%} of participants were dropped."
    if method.span == "shortest" and method.estimator != "precomputed":
        prose += " The measures of a run were averaged over stretches as long as the study's shortest run."
    measure = Step(MeasureCohortIntegration(**method.settings()), name="measure", mem_gb=1)
    return wrap(name, measure, ["timeseries", "runs"], ["means", "matrices", "networks"], prose)
