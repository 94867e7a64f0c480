"""States, metastates, and states by label."""

from typing import Any

from connflow.interfaces.states import FitMetastates, FitStates, MeasureOccupancy
from connflow.methods.dynamics.metastates import MetastateFit, Metastates
from connflow.methods.dynamics.occupancy import StateOccupancy
from connflow.methods.dynamics.stack import MISSING_PROSE
from connflow.methods.dynamics.states import StateFit, States
from connflow.workflows.engine import Step, wrap

_DISTANCES = {"l1": "L1", "l2": "Euclidean", "correlation": "correlation"}
_BASES = {"temporal_ica": "temporal ICA", "spatial_ica": "spatial ICA", "pca": "PCA", "kmeans": "L1 k-means"}


def _span(span: str | float) -> str:
    return "the length of the shortest run" if span == "shortest" else f"{span:g} s"


def _step(step: float | None) -> str:
    return f"All runs' windows were taken at one step{f' of {step:g} s' if step else ' in seconds'}."


def init_states_wf(method: States, *, saved: bool = False, name: str = "states_wf") -> Any:
    """Connectivity states of a cohort or, if `saved`, those of an earlier one; and each run's path through them.

    Inputs
    ------
    windows, runs
        A file of windows for each run, and optionally a dict with its participant_id, session and task.
    model
        Only if `saved`: the model of the earlier fit.

    Outputs
    -------
    model, centroids
        The centroids in one file that can label new people, and as a matrix each.
    summary, elbow, pooled_transitions, sequences
        Of the cohort: a row for each state, the elbow curve, transition probabilities, and runs x windows.
    measures, sequence, transitions, connectivity
        For each run: fractions, dwell times and transitions per minute; its states over time; its transition
        probabilities; and its participant's connectivity in each state.
    """
    count = f"{method.n_states} states"
    if method.n_states == "elbow":
        count = f"states, whose number was chosen from 2 to {method.max_states} by the elbow criterion,"
    found = (
        f"They were clustered into {count} by k-means with the {_DISTANCES[method.distance]} distance, from the best "
        f"of {method.n_init} starts on the windows of locally greatest variance [@allen2014; @calhoun2014]. "
        + MISSING_PROSE
    )
    if method.n_splits:
        found += f" Reproducibility was the correlation of centroids between {method.n_splits} random pairs of halves."
    stretches = f" Dwell times and transition matrices were measured in stretches of {_span(method.span)}."
    stretches *= method.span != "whole"
    prose = (
        f"{_step(method.step)} {'Each was given the nearest state of an earlier cohort.' if saved else found} Neither "
        f"stays nor transitions were counted across missing windows or runs.{stretches} A participant's connectivity "
        "in a state was the median of their windows in it."
    )
    fit = Step(FitStates(**method.settings()), name="fit", mem_gb=2, seconds=60)
    return wrap(name, fit, ["windows", "runs", *["model"] * saved], StateFit._fields, prose)


def init_metastates_wf(method: Metastates, *, saved: bool = False, name: str = "metastates_wf") -> Any:
    """Metastates on the patterns of a cohort or, if `saved`, on those of an earlier one.

    Inputs
    ------
    windows, runs
        A file of windows for each run, and optionally a dict with its participant_id.
    model
        Only if `saved`: the model of the earlier fit.

    Outputs
    -------
    model, patterns, occupancy
        The patterns in one file that can describe new people, and as a matrix each; each metastate's share of time.
    measures, levels, visited
        For each run: its measures of dynamism, its levels and weights over time, and the metastates that it visits.
    """
    patterns = (
        "the patterns of an earlier cohort" if saved else f"{method.n_patterns} patterns from {_BASES[method.basis]}"
    )
    length = "whole runs" if method.span == "whole" else f"each run's first windows, up to {_span(method.span)}"
    prose = (
        f"{_step(method.step)} Each was expressed as weights of {patterns}, and the weights as signed quartile levels, "
        f"whose vector is the window's metastate [@calhoun2014]. The number of metastates, their changes, their span "
        f"and the distance travelled were measured on {length}. Hubs had at least {method.hub_visits} separate visits, "
        f"absorbing metastates a stay of at least {method.absorbing_time:g} s, and transient ones several stays of at "
        f"most {method.transient_time:g} s."
    )
    fit = Step(FitMetastates(**method.settings()), name="fit", mem_gb=2, seconds=60)
    return wrap(name, fit, ["windows", "runs", *["model"] * saved], MetastateFit._fields, prose)


def init_occupancy_wf(method: StateOccupancy, *, name: str = "occupancy_wf") -> Any:
    """One run's states against its events, or against a label for each volume.

    Inputs
    ------
    sequence, events
        The run's states over time, and its table.

    Outputs
    -------
    occupancy, excess
        Labels x states: the share of each label's time, and that less the state's share of the whole run.
    """
    delay = "5 s for events" if method.delay == "auto" else f"{method.delay:g} s"
    prose = (
        f"Each window was given the labels that held at its middle, allowing for a delay of {delay}, and the share of "
        "each label's windows in each state was counted."
    )
    measure = Step(MeasureOccupancy(**method.settings()), name="measure")
    return wrap(name, measure, ["sequence", "events"], ["occupancy", "excess"], prose)
