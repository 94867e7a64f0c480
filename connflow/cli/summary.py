"""What the command prints before and after the work."""

import sys
from collections import Counter

from connflow.errors import counted
from connflow.study.ledger import Ledger
from connflow.study.plan import Plan
from connflow.study.quality import reason_of, run_notes, run_outcomes
from connflow.study.run import Outcome
from connflow.study.tasks import Variant

_MOST_LINES = 20


def print_plan(plan: Plan, notes: list[str]) -> None:
    runs = plan.dataset.runs
    people = counted(len({run.subject for run in runs}), "participant")
    space = f" in {plan.dataset.space}" if plan.dataset.space and plan.dataset.has_images else ""
    parts = {
        "atlases": [name for name in plan.atlases if name],
        "strategies": [strategy.name for strategy in plan.strategies],
        "analyses": [step.name for step in plan.steps if not step.about and not step.fit],
    }
    print(
        "; ".join(
            [
                f"{counted(len(runs), 'run')} of {people}{space}",
                *(f"{title}: {', '.join(names)}" for title, names in parts.items() if names),
            ]
        )
    )
    for note in notes:
        print(f"Note: {note}")
    for failure in plan.failures():
        print(f"Cannot process {failure}")
    sys.stdout.flush()


def print_outcome(outcome: Outcome) -> None:
    print()
    for variant in outcome.plan.variants:
        _print_runs(outcome.ledger, variant)
        _print_analyses(outcome.ledger, variant)
    for failure in outcome.report_failures:
        print(f"failed {failure}")
    print(f"{counted(outcome.counts['computed'], 'step')} computed, {outcome.counts['cached']:,} reused.")
    print(f"Results: {outcome.ledger.root}")
    print(f"Provenance: {outcome.log}")
    if outcome.reports:
        first = outcome.reports[0]
        single = first.name == "report.html" or len(outcome.reports) == 1
        print(f"Report: {first if single else first.with_name('sub-*.html')}")


def _print_runs(ledger: Ledger, variant: Variant) -> None:
    runs = run_outcomes(ledger, variant)
    counts = Counter(record.status for record in runs.values())
    others = f"{counts['excluded']} excluded, {counts['failed']} failed"
    print(f"{variant.name}: {counted(counts['ok'], 'run')} ok, {others}")
    faults = [
        f"{status} {name}: {reason_of(record)}"
        for status in ("failed", "excluded")
        for name, record in runs.items()
        if record.status == status
    ]
    for line in faults[:_MOST_LINES]:
        print(f"  {line}")
    if len(faults) > _MOST_LINES:
        print(f"  and {len(faults) - _MOST_LINES} more; each participant's log/ folder has the reason")


def _print_analyses(ledger: Ledger, variant: Variant) -> None:
    for note in run_notes(ledger, variant, of_signals=False):
        print(f"  {note}")
    for task, record in ledger.records.items():
        if task.variant != variant or task.step.level == "run":
            continue
        if record.status == "failed":
            print(f"  failed {' '.join(filter(None, [task.unit, task.step.name]))}: {record.reason}")
        elif "Summary" in record.facts and not task.entities:
            print(f"  {task.step.name}: {record.facts['Summary']}")
            for note in record.facts.get("Notes", []):
                print(f"    {note}")
