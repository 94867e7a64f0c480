"""What analyses need beyond their keys and covariates, checked before anything is computed."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd

from connflow.errors import InputError, Problems, counted
from connflow.io.arrays import load_array
from connflow.io.events import read_events
from connflow.labeled import LabeledArray
from connflow.methods.cohort import blaming
from connflow.methods.dynamics.models import check_windowing, is_model
from connflow.methods.dynamics.occupancy import StateOccupancy, check_spellings, spans_of
from connflow.methods.dynamics.windows import SlidingWindow
from connflow.methods.integration import Integration
from connflow.methods.tangent import FEWEST_PEOPLE, Tangent, is_reference
from connflow.study.plan import Plan
from connflow.study.steps import StudyStep
from connflow.study.tasks import Task

NO_EVENTS = "It has no events; name their table in the manifest's events column, or their BIDS folder with --events."
_MOST_FAULTS = 5
#: By the kind of output.
_MODELS: dict[str, tuple[str, Callable[[LabeledArray], bool]]] = {
    "reference": ("a tangent reference", is_reference),
    "states": ("a model of states", partial(is_model, axis="state")),
    "metastates": ("a model of metastates", partial(is_model, axis="pattern")),
}


def check_networks(plan: Plan, regions: pd.DataFrame | None, problems: Problems) -> None:
    """`regions` is the table of supplied signals. Those saved as .npz may know their networks without one."""
    if not any(Path(run.files.get("timeseries", "")).suffix == ".npz" for run in plan.dataset.runs):
        regions = pd.DataFrame() if regions is None else regions
    for step in plan.steps:
        if step.fit or not isinstance(step.method, Integration):
            continue
        for name, atlas in plan.atlases.items():
            with problems.collect(f"analysis.{step.name}: " + f"atlas {name}: " * bool(name)):
                table = regions if not name else atlas.regions() if atlas and atlas.path.is_file() else None
                if table is not None:
                    step.method.check_regions(table)


def check_saved(plan: Plan, step: StudyStep) -> None:
    """A saved model must be there for each variant. Without one, a tangent analysis needs people to learn from."""
    people = {run.subject for run in plan.dataset.runs if step.accepts(run.entities)}
    if isinstance(step.method, Tangent) and not step.saved and len(people) < 2:
        raise InputError(FEWEST_PEOPLE)
    for path in filter(None, (Task(step, variant, {}, {}).saved_model for variant in plan.variants)):
        assert step.analysis
        key, (noun, recognises) = step.analysis.saved, _MODELS[step.gives[0].kind]
        if not path.is_file():
            raise InputError(
                f"{key}: there is no {path}. Give group/NAME in the earlier output, and its atlas and strategy."
            )
        try:
            fits = recognises(model := load_array(path))
        except InputError:
            fits = False
        if not fits:
            raise InputError(
                f"{key}: {path} is not {noun} as connflow saved it. Give group/NAME/*_{step.gives[0].ending} "
                "of the earlier study, unchanged and with its JSON file beside it."
            )
        if isinstance(windows := step.sources[0][1].method, SlidingWindow):
            check_windowing("this study", windows.windowing, str(path), model.metadata["Windowing"])


def check_events(plan: Plan, step: StudyStep) -> None:
    """One run's faulty table fails that run alone. If all are faulty, it is the study that is wrong."""
    if not isinstance(method := step.method, StateOccupancy):
        return
    labels: list[str] = []
    faults, runs = [], [run for run in plan.dataset.runs if step.accepts(run.entities)]
    for run in runs:
        try:
            if not run.events:
                raise InputError(NO_EVENTS)
            table = read_events(run.events, method.column or ())
            n_volumes = plan.runs[run.name].quality.get("n_volumes") if plan.runs else None
            with blaming(str(run.events)):
                labels += method.labels(table)
                if n_volumes and run.repetition_time:
                    spans_of(table, n_volumes, run.repetition_time)
        except InputError as error:
            faults.append(f"{run.name}: {error}")
    if faults and len(faults) == len(runs):
        raise InputError(faults[0] + " Likewise the other runs." * (len(runs) > 1))
    check_spellings(labels)
    plan.doomed += [f"{step.name} will fail for {fault}" for fault in faults[:_MOST_FAULTS]]
    if len(faults) > _MOST_FAULTS:
        plan.doomed.append(f"{step.name} will fail for {counted(len(faults) - _MOST_FAULTS, 'more run')}.")
