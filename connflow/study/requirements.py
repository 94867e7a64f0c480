"""What analyses need beyond their keys and covariates, checked before anything is computed."""

from pathlib import Path

import pandas as pd

from connflow.errors import InputError, Problems
from connflow.io.arrays import load_array
from connflow.methods.integration import Integration
from connflow.methods.tangent import FEWEST_PEOPLE, Tangent, is_reference
from connflow.study.plan import Plan
from connflow.study.steps import StudyStep
from connflow.study.tasks import Task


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


def check_reference(plan: Plan, step: StudyStep) -> None:
    """A tangent analysis needs people to learn a reference from, or a saved one for each variant."""
    if not isinstance(step.method, Tangent):
        return
    if not step.saved and len({run.subject for run in plan.dataset.runs if step.accepts(run.entities)}) < 2:
        raise InputError(FEWEST_PEOPLE)
    for path in filter(None, (Task(step, variant, {}, {}).saved_model for variant in plan.variants)):
        if not path.is_file():
            raise InputError(
                f"reference: there is no {path}. Give group/NAME in the earlier output, and its atlas and strategy."
            )
        try:
            fits = is_reference(load_array(path))
        except InputError:
            fits = False
        if not fits:
            raise InputError(
                f"reference: {path} is not a tangent reference as connflow saved it. Give group/NAME/*_reference.tsv "
                "of the earlier study, unchanged and with its JSON file beside it."
            )
