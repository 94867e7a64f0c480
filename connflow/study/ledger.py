"""How each task of this command has ended. Later stages and reports see only what is in here."""

from collections import defaultdict
from pathlib import Path

from connflow.io.records import Record, publish, read_record
from connflow.study.recipes import why_stale
from connflow.study.steps import StudyStep
from connflow.study.tasks import Task, Variant


class Ledger:
    def __init__(self, root: Path, tasks: list[Task]) -> None:
        self.root, self.tasks = root, tasks
        self.records: dict[Task, Record] = {}
        self._index: dict[tuple[StudyStep, Variant, str], list[Task]] = defaultdict(list)
        for task in tasks:
            for scope in {task.unit, task.owner, "group"}:
                self._index[task.step, task.variant, scope].append(task)

    def of(self, step: StudyStep, variant: Variant, scope: str = "group") -> list[Task]:
        """A step's tasks for the whole group, for one participant (``sub-01``) or for one run."""
        return self._index.get((step, variant, scope), [])

    def sources(self, task: Task, step: StudyStep) -> list[Task]:
        """The tasks of `step` that `task` reads."""
        if step.level == "group":
            return self.of(step, task.variant)
        if step.level == task.step.level == "run":
            return [source for source in self.of(step, task.variant, task.unit) if source.unit == task.unit]
        select = task.step.select if step.level == "run" else task.step.select.among("sub")
        return [source for source in self.of(step, task.variant, task.owner) if select.accepts(source.entities)]

    def settle(self, task: Task, record: Record) -> None:
        """Note a task that gave no result, and withdraw any that it gave before."""
        self.records[task] = record
        publish(self.root, self.root / task.record_path, record, {})

    def adopt(self, task: Task) -> None:
        """Take a task's published result, provided that it was made from the same recipe."""
        record = read_record(self.root / task.record_path)
        reason = why_stale(record, task.recipe, self.root)
        self.records[task] = task.record("failed", reason or "") if reason or record is None else record
