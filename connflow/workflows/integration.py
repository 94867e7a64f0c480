"""Integration within and between networks."""

from typing import Any

from connflow.interfaces.integration import MeasureIntegration
from connflow.methods.estimators import describe_estimate
from connflow.methods.integration import Integration
from connflow.workflows.engine import Step, wrap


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
    ignored = f" These regions were ignored: {', '.join(method.leave_out)}." if method.leave_out else ""
    prose = (
        f"From the runs' correlation matrices{describe_estimate(method.estimator)}, the integration of each network "
        "was computed as the Gaussian entropy that it lacks compared with independent regions, and the mutual "
        "information of two networks as the integration of their union less that of each [@marrelec2008]. A network "
        f"was left out of a run that lacked one of its regions.{ignored}"
    )
    measure = Step(MeasureIntegration(**method.settings()), name="measure")
    return wrap(name, measure, ["timeseries"], ["matrix", "networks"], prose)
