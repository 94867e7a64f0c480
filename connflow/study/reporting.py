"""Which HTML pages an output folder has, which are out of date, and writing them."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from connflow.interfaces.publishing import WriteReport
from connflow.study.executor import Executor
from connflow.study.graphs import node_name
from connflow.study.ledger import Ledger
from connflow.study.tasks import Task
from connflow.workflows.engine import Step, Workflow


def report_page(root: Path, owner: str) -> Path:
    return root / ("report.html" if owner == "group" else f"{owner}.html")


def old_reports(root: Path, tasks: list[Task], qc_records: list[str]) -> set[str]:
    """Whose pages describe results that have since changed."""
    old = set()
    for owner, name in [*((task.owner, task.record_path) for task in tasks), *(("group", name) for name in qc_records)]:
        page, record = report_page(root, owner), root / name
        if page.exists() and record.exists() and record.stat().st_mtime_ns > page.stat().st_mtime_ns:
            old.add(owner)
    return old


def write_reports(
    ledger: Ledger, owners: set[str], tables: list[Path], executor: Executor
) -> tuple[list[Path], list[str]]:
    """The pages that were written, the group's first; and why the others were not."""
    shown = defaultdict(list)
    for task in ledger.tasks:
        if task in ledger.records and (ledger.root / task.record_path).is_file():
            shown[task.owner].append(str(ledger.root / task.record_path))
    links = [
        owner for owner in shown if owner != "group" and (owner in owners or report_page(ledger.root, owner).is_file())
    ]
    pages = {"group": {"quality": [str(path) for path in tables], "links": links}} if tables else {}
    workflows, nodes = [], {}
    for owner in [*pages, *sorted(owners - {"group"})]:
        inputs: dict[str, Any] = pages.get(owner) or {"participant": owner}
        page = report_page(ledger.root, owner)
        nodes[page] = Step(
            WriteReport(root=str(ledger.root), records=shown[owner], **inputs), name="report", mem_gb=0.3
        )
        workflows.append(Workflow(name=node_name(owner)))
        workflows[-1].add_nodes([nodes[page]])
    failures = executor.run(workflows, "Reports")
    written = [page for page, node in nodes.items() if node not in failures]
    return written, [f"{page.name}: {failures[node]}" for page, node in nodes.items() if node in failures]
