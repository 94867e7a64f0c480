"""One person against a control group."""

from typing import Any

from connflow.interfaces.single_case import CompareCases
from connflow.methods.estimators import describe_estimate
from connflow.methods.single_case import SingleCase
from connflow.workflows.engine import Step, wrap


def init_single_case_wf(method: SingleCase, *, name: str = "single_case_wf") -> Any:
    """Test each case's edges against those of a control group.

    Inputs
    ------
    timeseries, runs
        A file of denoised signals (or a precomputed matrix) for each run, and a dict with its participant_id.
    covariates
        A table with participant_id, if people are chosen by their covariates.

    Outputs
    -------
    results
        A row per case.
    edges
        For each case, edges x (n, effect, t, p, p_fdr, p_fwe).
    """
    matching = (
        "Runs over 10% longer than the case's, or than the median control's, were first cut to about that length. "
    ) * (method.estimator != "precomputed")
    prose = (
        "Each case was compared with the controls edge by edge [@varoquaux2010], by a single-case t statistic "
        f"[@crawford1998] on the tangent residuals of correlation matrices{describe_estimate(method.estimator)}. "
        f"{matching}The null distribution came from testing each control against the others, with each person's t "
        "values scaled to the same upper quartile of |t|. Two-sided p values refer to the null pooled over edges, with "
        "the false discovery rate controlled within each case [@benjamini1995], and family-wise p values to each "
        "control's maximum."
    )
    compare = Step(CompareCases(**method.settings()), name="compare", mem_gb=1)
    return wrap(name, compare, ["timeseries", "runs", "covariates"], ["results", "edges"], prose)
