"""The stationarity test."""

from typing import Any

from connflow.interfaces.stationarity import RunStationarityTest
from connflow.methods.dynamics.states import States
from connflow.methods.dynamics.stationarity import StationarityFit, StationarityTest
from connflow.methods.dynamics.windows import SlidingWindow
from connflow.workflows.engine import Step, wrap


def init_stationarity_test_wf(
    method: StationarityTest,
    windows: SlidingWindow | None = None,
    states: States | None = None,
    *,
    name: str = "stationarity_test_wf",
) -> Any:
    """Take data and surrogates through `windows`, by default those of `SlidingWindow()`, and optionally `states`.

    Inputs
    ------
    timeseries, design, runs
        For each run: its denoised signals, the confounds that were regressed out or None, and optionally a dict with
        its participant_id.
    repetition_time
        In seconds; needed only for signals that connflow has not denoised.

    Outputs
    -------
    results, edges, by_run
        The test of the cohort, of each edge and of each run.
    null, centroids
        The statistics of the surrogates; and the centroids of the first of them, beside those of the data.
    measures
        For each run, its variability over that of its surrogates.
    """
    chain = {key: step.settings() for key, step in (("windows", windows), ("states", states)) if step}
    phases = {
        "shared": "one random phase for each frequency, which keeps the cross-spectrum [@prichard1994]",
        "independent": "independent random phases for each region, which destroy all connectivity",
    }[method.phases]
    tested = " and the separation of the states were" if states else " was"
    prose = (
        f"The variability of the edges{tested} compared with {method.n_surrogates} surrogates of each run, made with "
        f"{phases}. Censored volumes and regressed-out components were first imputed from each run's spectrum. "
        f"Surrogates went through the same censoring, regression, windows{' and clustering' * bool(states)} as the "
        f"data. The null distribution was raised and widened by {method.allowance:.1%}, or more for runs under 300 s, "
        "for the error of the surrogates"
        f"{f' ({10 * method.allowance:.0%} for the separation)' * bool(states)}, "
        "and one-sided p values were corrected by the maximum standardised statistic."
    )
    test = Step(RunStationarityTest(**method.settings(), **chain), name="test", mem_gb=2, seconds=600)
    return wrap(name, test, ["timeseries", "design", "runs", "repetition_time"], StationarityFit._fields, prose)
