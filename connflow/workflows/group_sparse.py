"""Group-sparse connectomes."""

from typing import Any

from connflow.interfaces.group_sparse import FitGroupSparse
from connflow.methods.cohort import MISSING_PROSE
from connflow.methods.group_sparse import GroupSparse
from connflow.methods.sparse.selection import describe_penalty
from connflow.workflows.engine import Step, wrap


def init_group_sparse_wf(method: GroupSparse, *, name: str = "group_sparse_wf") -> Any:
    """Sparse connectomes with the same edges in every run.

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
    prose = (
        f"The {method.kind.replace('_', ' ')} of each run was derived from precision matrices that were fitted "
        "jointly to the standardised signals, with an l21 penalty that gives all runs the same edges, and with runs "
        f"weighted by their number of volumes [@varoquauxnips2010]. "
        f"{describe_penalty(method.alpha, 'once for all runs', method.tol)} {MISSING_PROSE}"
    )
    fit = Step(FitGroupSparse(**method.settings()), name="fit", mem_gb=1)
    return wrap(name, fit, ["timeseries", "runs"], ["alphas", "matrices"], prose)
