"""Group means and QC-FC."""

from typing import Any

from connflow.interfaces.group_summaries import AverageMatrices, MeasureQCFC, SummariseMeasures
from connflow.methods.group_summaries import QCFC, GroupMean, GroupMeasures
from connflow.workflows.engine import Step, wrap


def init_group_mean_wf(method: GroupMean, *, name: str = "group_mean_wf") -> Any:
    """Mean matrices.

    Inputs
    ------
    features, covariates
        A feature table of edges, and a table with participant_id.

    Outputs
    -------
    means
        Everybody's mean matrix, then each group's.
    """
    prose = "Group mean matrices count each participant once, with correlations averaged as Fisher z."
    average = Step(AverageMatrices(**method.settings()), name="average", mem_gb=1)
    return wrap(name, average, ["features", "covariates"], ["means"], prose)


def init_group_measures_wf(method: GroupMeasures, *, name: str = "group_measures_wf") -> Any:
    """Per-run measures by group.

    Inputs
    ------
    features, covariates
        A feature table, and a table with participant_id.

    Outputs
    -------
    table, summary
        Runs x measures; and each measure's n, mean and SD in each group.
    """
    prose = "Group summaries of measures count each participant once, with their runs averaged."
    summarise = Step(SummariseMeasures(**method.settings()), name="summarise")
    return wrap(name, summarise, ["features", "covariates"], ["table", "summary"], prose)


def init_qc_fc_wf(method: QCFC, *, name: str = "qc_fc_wf") -> Any:
    """How much head motion shows in the edges.

    Inputs
    ------
    features, covariates
        A feature table of edges, and a table with participant_id and the motion measure.

    Outputs
    -------
    qc_fc
        Edges x (n, r, p, distance).
    """
    prose = (
        f"Residual effects of motion were assessed by correlating each edge with {method.motion} across "
        "participants (QC-FC) [@ciric2017]."
    )
    measure = Step(MeasureQCFC(**method.settings()), name="measure", mem_gb=1)
    return wrap(name, measure, ["features", "covariates"], ["qc_fc"], prose)
