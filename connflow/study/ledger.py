"""How each task of this command has ended. Later stages and reports see only what is in here."""

import sys
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from connflow.errors import InputError, Problems
from connflow.io.bids import Run
from connflow.io.records import Record, publish, read_record
from connflow.study.preflight import odd_regions
from connflow.study.recipes import why_stale
from connflow.study.steps import TIMESERIES, StudyStep
from connflow.study.tasks import Task, Variant, current_code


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
        accepts = task.step.accepts if step.level == "run" else task.step.select.among("sub").accepts
        return [source for source in self.of(step, task.variant, task.owner) if accepts(source.entities)]

    def read_by(self, task: Task) -> list[Task]:
        """Every task whose result `task` reads."""
        steps = [source for _, source, _ in task.step.sources] + [task.step.fit] * bool(task.step.fit)
        return [source for step in steps if step for source in self.sources(task, step)]

    def settle(self, task: Task, record: Record) -> None:
        """Note a task that gave no result, and withdraw any that it gave before."""
        self.records[task] = record
        publish(self.root, self.root / task.record_path, record, {})

    def withdraw_others(self, step: StudyStep, variant: Variant) -> set[str]:
        """Withdraw the step's results for runs outside this command, which rest on an earlier fit. Returns whose."""
        own, owners = {self.root / task.record_path for task in self.of(step, variant)}, set()
        for path in set(self.root.glob(f"sub-*/log/*_step-{step.name}_status.json")) - own:
            if (record := read_record(path)) and record.status == "ok" and record.variant == variant._asdict():
                reason = "It took no part in the latest fit across participants."
                publish(
                    self.root,
                    path,
                    replace(record, status="excluded", reason=reason, files={}, facts={}, sources={}),
                    {},
                )
                owners.add(path.parents[1].name)
        return owners

    def collect(self, task: Task) -> None:
        """Note what the task's sink has just published."""
        record = read_record(self.root / task.record_path)
        self.records[task] = record or task.record("failed", f"{task.record_path} went missing; run again.")

    def adopt(self, tasks: list[Task], runs: list[Run], problems: Problems) -> None:
        """Take the results of an earlier command: those made from the same recipe, by one version of the code."""
        found = {task: read_record(self.root / task.record_path) for task in tasks}
        codes = Counter(record.code for record in found.values() if record and record.status == "ok")
        code = current_code() if current_code() in codes or not codes else codes.most_common(1)[0][0]
        if code != current_code():
            problems.note(f"The participant-level results were made by connflow {code}.")
        refused, unfit = {}, {run.name: " ".join(run.problems) for run in runs if not run.absent}
        for task, record in found.items():
            reason = unfit.get(task.unit) or why_stale(record, task.recipe)
            if record and not reason and record.status == "ok":
                other = f"It was made by connflow {record.code}, and other results by {code}"
                if fault := other if record.code != code else record.damage(self.root):
                    reason = f"{fault}; run the participant level again."
            self.records[task] = task.record("failed", reason or "") if reason or not record else record
            if reason:
                refused[task] = reason
        self._refuse_odd_regions()
        # If a step has no result for anybody, it is the command that is wrong, not the runs.
        usable = {(task.step, task.variant) for task in tasks if task not in refused}
        faults: dict[Variant, str] = {}
        for task, reason in refused.items():
            if (task.step, task.variant) not in usable and task.variant.desc:
                faults.setdefault(task.variant, f"{task.name} (and likewise the other runs): {reason}")
        if faults:
            raise InputError(*faults.values())

    def _refuse_odd_regions(self) -> None:
        """Jobs that each saw one participant could not tell that their supplied signals do not go together."""
        regions = {}
        for task, record in self.records.items():
            if task.step is TIMESERIES and not task.variant.atlas and record.status == "ok":
                with (self.root / record.all_files()[0]).open(encoding="utf-8") as file:
                    regions[task.unit] = tuple(sorted(map(sys.intern, file.readline().rstrip("\n").split("\t"))))
        odd = odd_regions(regions)
        for task in (task for task in self.records if task.unit in odd):
            self.records[task] = task.record("failed", f"Its table of signals {odd[task.unit]}")
