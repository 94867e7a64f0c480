"""From an input and settings to the list of tasks, with every problem found on the way."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from connflow.errors import InputError, Problems, listing
from connflow.io.atlases import Atlas
from connflow.io.named_atlases import known_name
from connflow.io.records import read_record
from connflow.io.regions import read_regions
from connflow.labeled import RUN_COLUMNS
from connflow.methods.denoising import QUALITY_MEASURES, Denoising
from connflow.methods.features import UsesCovariates, merge_rows
from connflow.methods.formulas import find_columns, match_name
from connflow.methods.strategies import strategy_label
from connflow.study.covariates import grouping_columns, run_covariates, with_quality
from connflow.study.inputs import Dataset, atlas_entries, find_dataset, own_atlas, resolve_atlases
from connflow.study.preflight import RunPlan, plan_runs
from connflow.study.recipes import Recipe, denoising_recipe, run_recipe, settings_recipe
from connflow.study.settings import Settings
from connflow.study.steps import REGIONS, TIMESERIES, StudyStep, resolve_steps, summary_steps
from connflow.study.tasks import Task, Variant

Command = Literal["participant", "group", "all"]
_MEASURED_LATE = ("mean_coverage", "n_missing_regions", "degrees_of_freedom", "n_regressors")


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
    published: set[Variant] | None = None
    """If set, only these combinations of atlas and strategy."""

    @property
    def variants(self) -> dict[Variant, Denoising]:
        every = {
            Variant(atlas, strategy_label(strategy.name)): strategy
            for atlas in self.atlases
            for strategy in self.strategies
        }
        return {variant: every[variant] for variant in every if variant in (self.published or ())} or every

    def failures(self) -> list[str]:
        """The runs that are known to fail, each with its reason."""
        return [
            f"{name}: {reason}" for name, run in self.runs.items() for reason in dict.fromkeys(run.failures.values())
        ]

    def tasks(self) -> list[Task]:
        """Each task comes after those that it reads."""
        checksums = {name: {"atlas_checksum": atlas.checksum} if atlas else {} for name, atlas in self.atlases.items()}
        tasks: list[Task] = []
        recipes: dict[tuple[Variant, str], Recipe] = {}
        for run in self.dataset.runs:
            own = run_recipe(run, self.settings)
            tasks += [
                Task(REGIONS, Variant(name, ""), run.entities, own | checksums[name]) for name in self.atlases if name
            ]
            for variant, strategy in self.variants.items():
                recipe = own | checksums[variant.atlas] | denoising_recipe(strategy, self.settings)
                recipes[variant, run.name] = recipe
                tasks.append(Task(TIMESERIES, variant, run.entities, recipe))
        for step in self.steps:
            units = defaultdict(list)
            for run in (run for run in self.dataset.runs if step.accepts(run.entities)):
                entities = {"run": run.entities, "participant": {"sub": run.subject}, "group": {}}[step.level]
                units[tuple(entities.items())].append(run.name)
            own = _step_recipe(step)
            for variant in self.variants:
                for unit, names in units.items():
                    tasks.append(Task(step, variant, dict(unit), own | _merged(recipes, variant, names, step)))
        return tasks


def _step_recipe(step: StudyStep) -> Recipe:
    recipe: Recipe = {}
    for need, source, _ in step.sources:
        recipe |= _step_recipe(source) | {f"analysis.{step.name}.{need.key}": source.name}
    if step.method:
        recipe |= {f"analysis.{step.name}.method": type(step.method).__name__}
        recipe |= settings_recipe(f"analysis.{step.name}", step.method)
    return recipe


def _merged(recipes: dict[tuple[Variant, str], Recipe], variant: Variant, names: list[str], step: StudyStep) -> Recipe:
    """What a task inherits from its runs. The group's tasks are never read by a later command, and need none."""
    if step.level == "participant":
        return {f"{key} ({name})": value for name in names for key, value in recipes[variant, name].items()} | {
            "runs": names
        }
    return recipes[variant, names[0]] if step.level == "run" else {}


def make_plan(
    source: Path, output: Path | None, settings: Settings, command: Command, problems: Problems, atlas_folder: Path
) -> Plan:
    """Raises `InputError` with every mistake of the study; a problem of single runs stays in the plan.

    With no `output`, this is only a check, and nothing is downloaded.
    """
    steps = resolve_steps(settings.analyses, settings.execution.random_seed, problems)
    try:
        plan = Plan(settings, find_dataset(source.absolute(), settings, problems), steps)
    except InputError as error:
        raise InputError(*problems.errors, *error.problems) from None
    if command == "group" and output:
        _adopt_published(plan, output, problems)
    else:
        _plan_participants(plan, atlas_folder, output is not None, problems)
    with problems.collect():
        plan.covariates = run_covariates(plan.dataset, problems)
        _check_steps(plan, command, problems)
        with problems.collect("quality: "):
            plan.groups = grouping_columns(plan.covariates, settings.quality.by, steps)
    steps += summary_steps(steps, plan.groups)
    hopeless = [
        s.name for s in plan.strategies if plan.runs and all(s.name in run.failures for run in plan.runs.values())
    ]
    if problems.errors or hopeless:
        raise InputError(*problems.errors, *_condensed(plan.failures()))
    return plan


def _default_strategy(plan: Plan) -> Denoising:
    cleaned = not plan.dataset.has_images and not any("confounds" in run.files for run in plan.dataset.runs)
    return plan.settings.denoising.replace(strategy="none") if cleaned else plan.settings.denoising


def _plan_participants(plan: Plan, atlas_folder: Path, download: bool, problems: Problems) -> None:
    settings, dataset, regions = plan.settings, plan.dataset, None
    plan.strategies = [_default_strategy(plan)] if settings.strategies is None else settings.strategies
    if dataset.has_images:
        plan.atlases = {
            atlas.name: atlas for atlas in resolve_atlases(dataset, settings, atlas_folder, download, problems)
        }
        if settings.input.regions:
            problems.error("--regions describes supplied signals, but the input has images; use --atlases.")
        if settings.strategies is None and not any("confounds" in run.files or run.problems for run in dataset.runs):
            problems.error(
                "The images come with no confounds, so choose a strategy with --denoise-strategy; "
                "'none' removes only the mean."
            )
            plan.strategies = [settings.denoising.replace(strategy="none")]
    else:
        plan.atlases = {"": None}
        if settings.input.atlases:
            problems.error(
                "--atlases needs images, but the input has regional signals; name their columns with --regions."
            )
        if settings.input.regions:
            with problems.collect():
                regions = read_regions(Path(settings.input.regions))
    plan.runs = {run.run.name: run for run in plan_runs(dataset.runs, settings, plan.strategies, regions, problems)}


def _adopt_published(plan: Plan, output: Path, problems: Problems) -> None:
    """Atlases and strategies that the group command does not name are those that the participant level used."""
    settings = plan.settings
    paths = (
        path
        for subject in dict.fromkeys(run.subject for run in plan.dataset.runs)
        for path in sorted(output.glob(f"sub-{subject}/log/*_step-{TIMESERIES.name}_status.json"))
    )
    published = {Variant(**record.variant): record for record in map(read_record, paths) if record}
    if not published:
        problems.error(
            f"{output} holds no results for these participants; run the participant level first, or use 'all'."
        )
    if plan.dataset.has_images and (settings.input.atlases or settings.atlases):
        for entry in atlas_entries(settings):
            with problems.collect():
                atlas = own_atlas(entry, settings)
                visible = atlas if atlas and atlas.path.is_file() else None
                plan.atlases[atlas.name if atlas else str(known_name(entry))] = visible
    else:
        plan.atlases = dict.fromkeys(sorted(variant.atlas for variant in published))
    used = {record.recipe["denoising.strategy"]: record.recipe["denoising.columns"] for record in published.values()}
    found = [settings.denoising.replace(strategy=name, columns=columns) for name, columns in used.items()]
    plan.strategies = found if settings.strategies is None else settings.strategies
    if not (settings.strategies and (settings.input.atlases or settings.atlases)):
        plan.published = set(published)


def _check_steps(plan: Plan, command: Command, problems: Problems) -> None:
    runs = [run for run in plan.dataset.runs if run.name not in plan.runs or plan.runs[run.name].strategies]
    # Measures that are not known yet get stand-ins, so that the rest of a model can be checked now.
    unknown, rng = _MEASURED_LATE if plan.runs else QUALITY_MEASURES, np.random.default_rng(0)
    measures = {
        run.name: (plan.runs[run.name].quality if plan.runs else {}) | {name: 1 + rng.random() for name in unknown}
        for run in runs
    }
    table = with_quality(plan.covariates, measures)
    if any(run.quality.get("mean_fd") for run in plan.runs.values()) and match_name("mean_fd", plan.covariates):
        problems.note("Your own mean_fd column is the covariate; the quality tables show the one measured here.")
    for step in plan.steps:
        with problems.collect(f"analysis.{step.name}: "):
            if command != "participant" and not any(step.accepts(run.entities) for run in plan.dataset.runs):
                kinds = sorted({run.name.partition("_")[2] or run.name for run in plan.dataset.runs})
                raise InputError(f"select matches no run; there are {listing(kinds)}.")
            chosen = table.loc[[run.name for run in runs if step.accepts(run.entities)]].reset_index(drop=True)
            if not isinstance(method := step.method, UsesCovariates) or chosen.empty:
                continue
            if command == "participant":
                find_columns(method.covariate_names(), table)  # one job of many sees too few people for more
                continue
            if step.sources[0][1].level == "participant":
                finer = chosen.filter(list(RUN_COLUMNS.values())[1:])
                chosen = merge_rows(chosen.drop(columns=finer.columns), ["participant_id"])
            for note in method.check_covariates(chosen):
                problems.note(f"{step.name}: {note}")


def _condensed(failures: list[str], limit: int = 30) -> list[str]:
    """The same fault in hundreds of runs would bury the others."""
    seen: Counter[str] = Counter()
    shown = []
    for failure in failures:
        seen[fault := failure[-40:]] += 1
        if seen[fault] <= limit:
            shown.append(failure)
    return shown + [f"{len(failures) - len(shown)} more runs have the same faults."] * (len(shown) < len(failures))
