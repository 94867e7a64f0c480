"""Running a study, stage by stage."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from connflow.errors import Problems, Stopped
from connflow.io.records import withdraw
from connflow.io.tables import write_table
from connflow.study.cluster.schedulers import SCHEDULERS
from connflow.study.command_log import CommandLog
from connflow.study.executor import Executor
from connflow.study.folders import check_folders, claim, describe_output, work_folder
from connflow.study.graphs import StageGraphs
from connflow.study.ledger import Ledger
from connflow.study.plan import Plan
from connflow.study.planner import Command, make_plan
from connflow.study.quality import covariates_for, quality_record_path, write_quality_tables
from connflow.study.reporting import old_reports, report_page, write_reports
from connflow.study.settings import Settings, load_settings
from connflow.study.tasks import Task

_TITLES = {"run": "Runs", "participant": "Participants", "group": "Group"}


@dataclass
class Outcome:
    plan: Plan
    ledger: Ledger
    counts: Counter[str]
    """Nodes by how they ended."""
    log: Path
    """The folder with the command's study file, PROV record and graph."""
    reports: list[Path] = field(default_factory=list)
    """The group's comes first, if there is one."""
    report_failures: list[str] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return bool(self.report_failures) or any(record.status == "failed" for record in self.ledger.records.values())


def check_study(source: Path, study_file: Path | None, overrides: Mapping[str, Any], problems: Problems) -> Plan:
    """Plan both levels, and write nothing that lasts."""
    settings = load_settings(study_file, overrides, problems)
    with TemporaryDirectory() as folder:
        return make_plan(source, None, settings, "all", problems, Path(folder))


def prepare(
    source: Path,
    output: Path,
    command: Command,
    settings: Settings,
    problems: Problems,
    turn: int | None = None,
    scratch: Path | None = None,
) -> tuple[Plan, Path]:
    """The plan, and the work folder. With a `scratch` folder, nothing is written elsewhere, or downloaded."""
    work = work_folder(output, settings.execution.work_dir)
    # With nothing but published results at hand, the output folder is the natural input.
    check_folders(None if command == "group" and source.resolve() == output else source, output, work, problems)
    if settings.execution.plugin in SCHEDULERS:
        SCHEDULERS[settings.execution.plugin](settings.cluster).check(settings.execution.nprocs or 1, work, problems)
    atlas_folder = scratch or work / "atlases"
    return make_plan(source, None if scratch else output, settings, command, problems, atlas_folder, turn), work


def run_study(
    source: Path,
    output: Path,
    command: Command,
    study_file: Path | None,
    overrides: Mapping[str, Any],
    announce: Callable[[Plan, list[str]], None],
    turn: int | None = None,
) -> Outcome:
    """Raises `InputError`, with nothing computed, if the study as a whole is wrong.

    `announce` gets the plan and the remarks on it before any work starts. With `turn`, the participant level does
    only that turn, and the group level stops after it.
    """
    problems, output = Problems(), output.resolve()
    settings = load_settings(study_file, overrides, problems)
    plan, work = prepare(source, output, command, settings, problems, turn)
    ledger = Ledger(output, plan.tasks())
    todo, given = _divide(ledger, command, turn)
    ledger.adopt(given, plan.dataset.runs, problems)
    owners = {task.owner for task in todo}
    is_last = command != "participant" and not turn
    executor = Executor(settings.execution, work, settings.cluster)
    with claim(work, output, owners | ({"group"} if is_last else set())), closing(executor):
        describe_output(output, plan)
        log = CommandLog(output, source, command, turn, plan, todo)
        announce(plan, problems.notes)
        try:
            for stage in sorted({task.step.stage for task in todo}):
                tasks = [task for task in todo if task.step.stage == stage]
                _run_stage(plan, ledger, tasks, executor, whole=command != "participant")
            outcome = Outcome(plan, ledger, executor.counts, log.folder)
            variants = list(plan.variants) if is_last else []
            tables = [write_quality_tables(plan, ledger, variant, problems.notes) for variant in variants]
            qc_records = [quality_record_path(variant) for variant in variants]
            for owner in old_reports(output, todo, qc_records):
                withdraw(report_page(output, owner))
            log.finish(ledger, qc_records)
            if settings.execution.report and (is_last or (command == "participant" and (turn or 1) == 1)):
                outcome.reports, outcome.report_failures = write_reports(ledger, owners, tables, executor)
        except OSError as error:
            raise Stopped(f"{error}. Check the free space and permissions, and run the same command again.") from None
    return outcome


def _divide(ledger: Ledger, command: Command, turn: int | None) -> tuple[list[Task], list[Task]]:
    """The tasks to do, and those whose results are taken from an earlier command."""
    early = [task for task in ledger.tasks if task.step.is_early]
    late = [task for task in ledger.tasks if not task.step.is_early and task.step.turn <= (turn or inf)]
    if command == "group":
        return late, early
    if command == "all":
        return early + late, []
    if (turn or 1) == 1:
        return early, []
    todo = [task for task in late if task.step.turn == turn and not task.step.by_group]
    read = (source for task in todo for source in ledger.read_by(task) if source.step.turn != turn)
    return todo, list(dict.fromkeys([*early, *read]))


def _run_stage(plan: Plan, ledger: Ledger, tasks: list[Task], executor: Executor, *, whole: bool) -> None:
    """`whole` says that this command has everybody who is in the study."""
    covariates = {}
    if tasks[0].step.level == "group":
        for variant in plan.variants:
            covariates[variant] = executor.work / "group" / f"{variant.name}_covariates.tsv"
            write_table(covariates[variant], covariates_for(plan, ledger, variant))
    graphs = StageGraphs(plan, ledger, covariates, executor.n_procs)
    for task in tasks:
        graphs.add(task)
    shared = {(task.step, task.variant) for task in tasks if task.entities and task.step.depends_on_others}
    for step, variant in shared if whole else ():
        for owner in ledger.withdraw_others(step, variant):
            withdraw(report_page(ledger.root, owner))
    failures = executor.run(graphs.finish(), _TITLES[tasks[0].step.level])
    for task, sink in graphs.sinks.items():
        if sink in failures:
            ledger.settle(task, task.record("failed", failures[sink]))
        else:
            ledger.collect(task)
