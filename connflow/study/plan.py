"""The plan of a study, and the tasks that follow from it."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd

from connflow.io.atlases import Atlas
from connflow.io.files import fingerprint
from connflow.methods.denoising import Denoising
from connflow.methods.strategies import strategy_label
from connflow.study.inputs import Dataset
from connflow.study.preflight import RunPlan
from connflow.study.recipes import Recipe, denoising_recipe, run_recipe, settings_recipe
from connflow.study.settings import Settings
from connflow.study.steps import REGIONS, TIMESERIES, StudyStep
from connflow.study.tasks import Task, Variant


@dataclass
class Plan:
    settings: Settings
    dataset: Dataset
    steps: list[StudyStep]
    strategies: list[Denoising] = field(default_factory=list)
    atlases: dict[str, Atlas | None] = field(default_factory=dict)
    """By name; "" for supplied signals. The group level knows only the names of atlases that it cannot see."""
    runs: dict[str, RunPlan] = field(default_factory=dict)
    """By name; empty at the group level."""
    covariates: pd.DataFrame = field(default_factory=pd.DataFrame)
    groups: list[str] = field(default_factory=list)
    chosen: set[Variant] | None = None
    """If set, only these combinations of atlas and strategy."""

    doomed: list[str] = field(default_factory=list)
    """Analyses that the foreseen exclusions will leave impossible."""

    @property
    def variants(self) -> dict[Variant, Denoising]:
        every = {
            Variant(atlas, strategy_label(strategy.name)): strategy
            for atlas in self.atlases
            for strategy in self.strategies
        }
        return {variant: every[variant] for variant in every if self.chosen is None or variant in self.chosen}

    @cached_property
    def events(self) -> dict[str, Path]:
        """By the name of the run."""
        return {run.name: run.events for run in self.dataset.runs if run.events}

    def failures(self) -> list[str]:
        """The runs that are known to fail, each with its reason."""
        return [
            f"{name}: {reason}" for name, run in self.runs.items() for reason in dict.fromkeys(run.failures.values())
        ]

    def tasks(self) -> list[Task]:
        """Each task comes after those that it reads."""
        checksums = {name: {"atlas_checksum": atlas.checksum} if atlas else {} for name, atlas in self.atlases.items()}
        shared = {
            variant: checksums[variant.atlas] | denoising_recipe(strategy, self.settings)
            for variant, strategy in self.variants.items()
        }
        tasks: list[Task] = []
        recipes: dict[tuple[Variant, str], Recipe] = {}
        for run in self.dataset.runs:
            own = run_recipe(run, self.settings)
            tasks += [
                Task(REGIONS, Variant(name, ""), run.entities, own | checksums[name]) for name in self.atlases if name
            ]
            for variant in shared:
                recipe = own | shared[variant]
                recipes[variant, run.name] = recipe
                tasks.append(Task(TIMESERIES, variant, run.entities, recipe))
        for step in self.steps:
            units = defaultdict(list)
            for run in (run for run in self.dataset.runs if step.accepts(run.entities)):
                entities = {"run": run.entities, "participant": {"sub": run.subject}, "group": {}}[step.level]
                units[tuple(entities.items())].append(run.name)
            own = _step_recipe(step)
            for variant in shared:
                for unit, names in units.items():
                    recipe = own | _inherited(recipes, variant, names, step)
                    if events := step.analysis and step.analysis.events and self.events.get(names[0]):
                        recipe[f"analysis.{step.name}.events"] = events.is_file() and fingerprint(events)
                    tasks.append(Task(step, variant, dict(unit), recipe))
        return tasks


def _step_recipe(step: StudyStep) -> Recipe:
    recipe: Recipe = {}
    for source in [source for _, source, _ in step.sources] + step.replays:
        recipe |= _step_recipe(source)
    recipe |= {f"analysis.{step.name}.{key}": name for key, name in step.inputs.items()}
    if step.method:
        recipe |= {f"analysis.{step.name}.method": type(step.method).__name__}
        recipe |= settings_recipe(f"analysis.{step.name}", step.method)
    return recipe


def _inherited(
    recipes: dict[tuple[Variant, str], Recipe], variant: Variant, names: list[str], step: StudyStep
) -> Recipe:
    """What a task inherits from its runs. The group's tasks are never read by a later command, and need none."""
    if step.level == "participant":
        by_run = {f"{key} ({name})": value for name in names for key, value in recipes[variant, name].items()}
        return by_run | {"runs": names}
    return recipes[variant, names[0]] if step.level == "run" else {}
