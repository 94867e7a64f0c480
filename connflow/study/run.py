"""Running a study, stage by stage."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from connflow.errors import Problems
from connflow.interfaces.publishing import WriteReport
from connflow.io.records import withdraw
from connflow.io.tables import write_table
from connflow.study.executor import Executor
from connflow.study.folders import check_folders, claim, describe_output, work_folder
from connflow.study.graphs import StageGraphs, node_name
from connflow.study.ledger import Ledger
from connflow.study.plan import Plan
from connflow.study.planner import Command, make_plan
from connflow.study.quality import covariates_for, write_quality_tables
from connflow.study.settings import load_settings
from connflow.study.steps import FIRST_GROUP_STAGE
from connflow.study.tasks import Task
from connflow.workflows.engine import Step, Workflow

_TITLES = {"run": "Runs", "participant": "Participants", "group": "Group"}


@dataclass
class Outcome:
    plan: Plan
    ledger: Ledger
    counts: Counter[str]
    """Nodes by how they ended."""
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


def run_study(
    source: Path,
    output: Path,
    command: Command,
    study_file: Path | None,
    overrides: Mapping[str, Any],
    announce: Callable[[Plan, list[str]], None],
) -> Outcome:
    """Raises `InputError`, with nothing computed, if the study as a whole is wrong.

    `announce` gets the plan and the remarks on it before any work starts.
    """
    problems, output = Problems(), output.resolve()
    settings = load_settings(study_file, overrides, problems)
    work = work_folder(output, settings.execution.work_dir)
    check_folders(source, output, work, problems)
    plan = make_plan(source, output, settings, command, problems, work / "atlases")
    ledger = Ledger(output, plan.tasks())
    early = [task for task in ledger.tasks if task.step.stage < FIRST_GROUP_STAGE]
    late = [task for task in ledger.tasks if task.step.stage >= FIRST_GROUP_STAGE]
    if command == "group":
        ledger.adopt(early, problems)
    todo = {"participant": early, "group": late, "all": early + late}[command]

    with claim(work, {task.owner for task in todo}), closing(Executor(settings.execution, work)) as executor:
        describe_output(output, plan)
        announce(plan, problems.notes)
        for stage in sorted({task.step.stage for task in todo}):
            _run_stage(plan, ledger, [task for task in todo if task.step.stage == stage], executor)
        outcome = Outcome(plan, ledger, executor.counts)
        tables = (
            []
            if command == "participant"
            else [write_quality_tables(plan, ledger, v, problems.notes) for v in plan.variants]
        )
        if settings.execution.report:
            _write_reports(outcome, {task.owner for task in todo}, tables, executor)
        else:
            _withdraw_old_reports(output, todo, tables)
    return outcome


def _page(root: Path, owner: str) -> Path:
    return root / ("report.html" if owner == "group" else f"{owner}.html")


def _withdraw_old_reports(root: Path, tasks: list[Task], tables: list[Path]) -> None:
    """A page from before would describe results that have since changed."""
    sources = [(task.owner, root / task.record_path) for task in tasks] + [("group", path) for path in tables]
    for owner, source in sources:
        if (page := _page(root, owner)).exists() and source.stat().st_mtime_ns > page.stat().st_mtime_ns:
            withdraw(page)


def _run_stage(plan: Plan, ledger: Ledger, tasks: list[Task], executor: Executor) -> None:
    covariates = {}
    if tasks[0].step.level == "group":
        for variant in plan.variants:
            covariates[variant] = executor.work / "group" / f"{variant.name}_covariates.tsv"
            write_table(covariates[variant], covariates_for(plan, ledger, variant))
    graphs = StageGraphs(plan, ledger, covariates, executor.n_procs)
    for task in tasks:
        graphs.add(task)
    for step, variant in {(task.step, task.variant) for task in tasks if task.entities and task.step.depends_on_others}:
        for owner in ledger.withdraw_others(step, variant):
            withdraw(_page(ledger.root, owner))
    failures = executor.run(graphs.finish(), _TITLES[tasks[0].step.level])
    for task, sink in graphs.sinks.items():
        if sink in failures:
            ledger.settle(task, task.record("failed", failures[sink]))
        else:
            ledger.collect(task)


def _write_reports(outcome: Outcome, owners: set[str], tables: list[Path], executor: Executor) -> None:
    ledger, shown = outcome.ledger, defaultdict(list)
    for task in ledger.tasks:
        if task in ledger.records and (ledger.root / task.record_path).is_file():
            shown[task.owner].append(str(ledger.root / task.record_path))
    links = [owner for owner in shown if owner != "group" and (owner in owners or _page(ledger.root, owner).is_file())]
    pages = {"group": {"quality": [str(path) for path in tables], "links": links}} if tables else {}
    workflows, nodes = [], {}
    for owner in [*pages, *sorted(owners - {"group"})]:
        inputs: dict[str, Any] = pages.get(owner) or {"participant": owner}
        page = _page(ledger.root, owner)
        nodes[page] = Step(
            WriteReport(root=str(ledger.root), records=shown[owner], **inputs), name="report", mem_gb=0.3
        )
        workflows.append(Workflow(name=node_name(owner)))
        workflows[-1].add_nodes([nodes[page]])
    failures = executor.run(workflows, "Reports")
    outcome.reports = [page for page, node in nodes.items() if node not in failures]
    outcome.report_failures = [f"{page.name}: {failures[node]}" for page, node in nodes.items() if node in failures]
