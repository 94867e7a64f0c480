"""The feature table."""

from typing import Any

from connflow.interfaces.features import BuildFeatureTable
from connflow.workflows.engine import Step, wrap


def init_features_wf(*, mem_gb: float = 1.0, name: str = "features_wf") -> Any:
    """Gather per-run results into the table that group analyses read.

    Inputs
    ------
    results
        One file per run.
    runs
        For each of them, a dict of participant_id and any of session, task and run.

    Outputs
    -------
    features
        Runs x features; correlations as Fisher z.
    """
    return wrap(name, Step(BuildFeatureTable(), name="gather", mem_gb=mem_gb), ["results", "runs"], ["features"], "")
