"""Connectivity matrices."""

from typing import Any

from connflow.interfaces.connectivity import EstimateConnectivity
from connflow.methods.connectivity import ESTIMATORS, Connectivity
from connflow.workflows.engine import Step, wrap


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
    kind = "Pearson correlation" if method.measure == "Pearson correlation" else method.kind.replace("_", " ")
    prose = (
        f"Connectivity was estimated for each run as the {kind} of each pair of regions, "
        f"{ESTIMATORS[method.chosen_estimator].prose}."
    )
    estimate = Step(EstimateConnectivity(**method.settings()), name="estimate")
    return wrap(name, estimate, ["timeseries"], ["matrix"], prose)
