"""Which tasks of a study have no current result, judged from the output folder alone."""

from functools import cache
from pathlib import Path

from connflow.io.checksums import file_checksum
from connflow.io.files import SMALL_FILE
from connflow.io.provenance import OUTPUT
from connflow.io.records import Record, read_record
from connflow.study.ledger import Ledger
from connflow.study.plan import Plan
from connflow.study.quality import quality_recipe, quality_record_path
from connflow.study.recipes import why_stale
from connflow.study.reporting import old_reports, report_page
from connflow.study.sources import covariate_files, run_files, supplied
from connflow.study.steps import REGIONS, TIMESERIES
from connflow.study.tasks import Task, Variant, current_code


class Survey:
    """A task is missing if its record is absent, failed or stale, or if one that it reads is missing."""

    def __init__(self, plan: Plan, output: Path, *, with_group: bool) -> None:
        tasks = [task for task in plan.tasks() if with_group or task.step.is_early]
        self._plan, self._ledger, self._checksum = plan, Ledger(output, tasks), cache(file_checksum)
        self.n_tasks = len(tasks)
        self.missing: set[Task] = set()
        for task in tasks:
            record = read_record(output / task.record_path)
            self._ledger.records[task] = record if record and not self._is_doomed(task) else task.record("failed")
            if not self._is_done(task, record):
                self.missing.add(task)
        pageless = self._lacking_pages() if plan.settings.execution.report else set()
        self.missing |= {task for task in tasks if task.owner in pageless and not task.step.stage}
        self.needs_group = with_group and bool(
            self.missing or pageless or not all(map(self._has_tables, plan.variants))
        )

    def _lacking_pages(self) -> set[str]:
        root, tasks = self._ledger.root, self._ledger.tasks
        absent = {
            owner for owner in {"group", *(task.owner for task in tasks)} if not report_page(root, owner).is_file()
        }
        return absent | old_reports(root, tasks, list(map(quality_record_path, self._plan.variants)))

    def _is_doomed(self, task: Task) -> bool:
        """Whether it is known to fail, so that another job would be in vain."""
        if task.step.level != "run":
            return False
        run = self._plan.runs[task.unit]
        return not run.strategies if task.step is REGIONS else self._plan.variants[task.variant].name in run.failures

    def _is_done(self, task: Task, record: Record | None) -> bool:
        # Later stages rest on the checksums of their sources, and may have been planned without the atlas at hand.
        recipe = {key: value for key, value in task.recipe.items() if task.step.is_early or key.startswith("analysis.")}
        sources = self._ledger.read_by(task)
        if (
            record is None
            or why_stale(record, recipe)
            or record.code != current_code()
            or self.missing.intersection(sources)
        ):
            return False
        if record.status == "failed" or self._is_doomed(task):
            return self._is_doomed(task)
        if record.status == "excluded" and not record.sources:
            left_out = [self._ledger.records[source].status == "excluded" for source in sources]
            return any(left_out) if task.entities else all(left_out)
        if task.step in (REGIONS, TIMESERIES) and self._input_has_changed(task, record):
            return False
        return not record.faults(self._ledger.root) and self._has_current_sources(task, record, sources)

    def _input_has_changed(self, task: Task, record: Record) -> bool:
        """In ways that a recipe misses: it lacks some sidecars, and only samples a large file. Gzip ends in a CRC."""
        made, run = (self._ledger.root / task.record_path).stat().st_mtime_ns, self._plan.runs[task.unit]
        files = {uri: Path(source or run.run.files["bold"]) for uri, source in run_files(self._plan, task, run).items()}

        def is_in_doubt(path: Path) -> bool:
            status = path.stat()
            sampled = status.st_size > SMALL_FILE and path.suffix != ".gz"
            return path.suffix == ".json" or (sampled and status.st_mtime_ns > made)

        return files.keys() != record.sources.keys() or any(
            is_in_doubt(path) and self._checksum(path) != record.sources[uri] for uri, path in files.items()
        )

    def _has_current_sources(self, task: Task, record: Record, sources: list[Task]) -> bool:
        usable = [self._ledger.records[source] for source in sources if self._ledger.records[source].status == "ok"]
        offered = {OUTPUT + name: checksum for each in usable for name, checksum in each.checksums.items()}
        used = {uri: checksum for uri, checksum in record.sources.items() if uri.startswith(OUTPUT)}
        if not used.items() <= offered.items():
            return False
        if not all(any(OUTPUT + name in used for name in each.all_files()) for each in usable):
            return False
        if task.entities:
            return True
        # A group result also rests on a saved model, and on the covariates if it read anything else.
        model = supplied(self._plan, task.saved_model)
        covariates = covariate_files(self._plan) if record.sources.keys() - used.keys() - model.keys() else {}
        return self._was_made_from(record, model | covariates)

    def _was_made_from(self, record: Record, files: dict[str, Path]) -> bool:
        """Whether these, as they are now, are all the supplied files that it read."""
        used = {uri: checksum for uri, checksum in record.sources.items() if not uri.startswith(OUTPUT)}
        return used == {uri: self._checksum(path) for uri, path in files.items()}

    def _has_tables(self, variant: Variant) -> bool:
        record = read_record(self._ledger.root / quality_record_path(variant))
        return bool(
            record
            and record.status == "ok"
            and not why_stale(record, quality_recipe(self._plan, self._ledger, variant))
            and not record.faults(self._ledger.root)
            and self._was_made_from(record, covariate_files(self._plan))
        )
