"""The group-level linear model."""

from typing import Any

from connflow.interfaces.group_glm import FitGroupGLM
from connflow.methods.group_glm import GroupGLM
from connflow.workflows.engine import Step, wrap


def init_group_glm_wf(method: GroupGLM, *, name: str = "group_glm_wf") -> Any:
    """Test a contrast on every feature across participants.

    Inputs
    ------
    features
        A feature table, from `init_features_wf`.
    covariates
        A table with participant_id and the formula's columns.

    Outputs
    -------
    results
        Features x (n, effect, t or F, p, p_fdr, p_fwe).
    """
    contrast = " and ".join([method.contrast] if isinstance(method.contrast, str) else method.contrast or [])
    test = f"The test of {contrast}" if contrast else "The test"
    enough = (
        "half of all (or 20, for a state's measures)"
        if method.min_present is None
        else f"{method.min_present:.0%} of all"
    )
    prose = (
        "Each feature (averaged over a participant's runs; correlations as Fisher z) was fitted by ordinary least "
        f"squares with the model ~ {method.formula}, in the participants who had it, provided that these were at "
        f"least {enough}. {test} was two-sided, and the false discovery rate was "
        "controlled [@benjamini1995]."
    )
    if method.n_permutations:
        within = f" within {method.blocks}" if method.blocks else ""
        prose += (
            " The family-wise error rate was controlled by the maximum statistic [@nichols2002], taking for each "
            "feature the smaller of the ordinary and the heteroscedasticity-consistent (HC2) statistic "
            f"[@mackinnon1985]. Residuals of the reduced model were resampled by {method.n_permutations:,} sign flips "
            f"and, except in a one-sample test, by as many permutations{within} [@freedman1983; @winkler2014], "
            "and the larger p value was kept."
        )
    fit = Step(FitGroupGLM(**method.settings()), name="fit", mem_gb=1)
    return wrap(name, fit, ["features", "covariates"], ["results"], prose)
