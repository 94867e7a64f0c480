"""From an input and settings to a plan, with every problem found on the way."""

from collections import Counter
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from connflow.errors import InputError, Problems, listing
from connflow.io.regions import read_regions
from connflow.labeled import RUN_COLUMNS
from connflow.methods.denoiser import QUALITY_MEASURES
from connflow.methods.denoising import Denoising
from connflow.methods.features import UsesCovariates, merge_rows
from connflow.methods.formulas import find_columns, match_name
from connflow.study.covariates import grouping_columns, run_covariates, with_quality
from connflow.study.inputs import attach_events, find_dataset, resolve_atlases
from connflow.study.plan import Plan
from connflow.study.preflight import plan_runs
from connflow.study.published import adopt_variants, find_published
from connflow.study.requirements import check_events, check_networks, check_saved
from connflow.study.resolver import resolve_steps
from connflow.study.settings import Settings
from connflow.study.steps import StudyStep, summary_steps

Command = Literal["participant", "group", "all"]
_MEASURED_LATE = ("mean_coverage", "n_missing_regions", "degrees_of_freedom", "n_regressors")


def make_plan(
    source: Path,
    output: Path | None,
    settings: Settings,
    command: Command,
    problems: Problems,
    atlas_folder: Path,
    turn: int | None = None,
) -> Plan:
    """Raises `InputError` with every mistake of the study; a problem of single runs stays in the plan.

    With no `output`, this is only a check, and nothing is downloaded. `turn` is set for one job of a submitted chain.
    """
    steps, records = resolve_steps(settings.analyses, settings.execution.random_seed, problems), None
    try:
        if output and (command == "group" or (turn or 1) > 1):
            dataset, records = find_published(source.absolute(), output, settings, problems)
        else:
            dataset = find_dataset(source.absolute(), settings, problems, one_of_many=bool(turn))
    except InputError as error:
        raise InputError(*problems.errors, *error.problems) from None
    plan = Plan(settings, dataset, steps)
    if records is None:
        _plan_participants(plan, atlas_folder, output is not None, problems)
    else:
        adopt_variants(plan, records, problems)
    if any(step.analysis and step.analysis.events for step in steps):
        with problems.collect():
            attach_events(dataset, settings.input.events)
    with problems.collect():
        plan.covariates = run_covariates(plan.dataset, problems)
        _check_steps(plan, command, problems)
        with problems.collect("quality: "):
            plan.groups = grouping_columns(plan.covariates, settings.quality.by, steps)
    if command == "participant" and not turn and (joint := [step.name for step in steps if step.fit]):
        problems.note(f"The group level computes what needs all runs at once: {listing(joint)}.")
    steps += summary_steps(steps, plan.groups)
    hopeless = [
        s.name for s in plan.strategies if plan.runs and all(s.name in run.failures for run in plan.runs.values())
    ]
    # One job of many sees too few runs to tell that a strategy is hopeless.
    if problems.errors or (hopeless and not turn):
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
    check_networks(plan, regions, problems)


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
    for step in (step for step in plan.steps if not step.fit):
        with problems.collect(f"analysis.{step.name}: "):
            if command != "participant" and not any(step.accepts(run.entities) for run in plan.dataset.runs):
                kinds = sorted({run.name.partition("_")[2] or run.name for run in plan.dataset.runs})
                raise InputError(f"select matches no run; there are {listing(kinds)}.")
            if command != "participant":
                check_saved(plan, step)
                check_events(plan, step)
            names = [run.name for run in runs if step.accepts(run.entities)]
            if not isinstance(method := step.method, UsesCovariates) or not names:
                continue
            if command == "participant":
                find_columns(method.covariate_names(), table)  # one job of many sees too few people for more
                continue
            for note in method.check_covariates(_rows_for(step, table.loc[names])):
                problems.note(f"{step.name}: {note}")
            for strategy in plan.strategies if plan.runs else ():
                left = [name for name in names if strategy.name not in plan.runs[name].exclusions]
                try:
                    if len(left) < len(names):
                        method.check_covariates(_rows_for(step, table.loc[left]))
                except InputError as error:
                    plan.doomed.append(f"{step.name} will fail after the exclusions under {strategy.name}: {error}")


def _rows_for(step: StudyStep, runs: pd.DataFrame) -> pd.DataFrame:
    """The covariates of the rows that the step's feature table will have."""
    if step.sources[0][1].level != "participant":
        return runs.reset_index(drop=True)
    return merge_rows(runs.drop(columns=list(RUN_COLUMNS.values())[1:], errors="ignore"), ["participant_id"])


def _condensed(failures: list[str], limit: int = 30) -> list[str]:
    """The same fault in hundreds of runs would bury the others."""
    seen: Counter[str] = Counter()
    shown = []
    for failure in failures:
        seen[fault := failure[-40:]] += 1
        if seen[fault] <= limit:
            shown.append(failure)
    if hidden := len(failures) - len(shown):
        shown.append(f"{hidden} more runs have the same faults.")
    return shown
