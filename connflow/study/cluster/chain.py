"""The chain of jobs of ``connflow submit``: arrays over participants, and between them jobs for the group."""

import hashlib
import math
import shlex
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from connflow.errors import InputError, Problems, listing
from connflow.io.files import write_bytes
from connflow.study.cluster.missing import Survey
from connflow.study.cluster.schedulers import SCHEDULERS, Job, Scheduler, SchedulerError
from connflow.study.plan import Plan
from connflow.study.planner import Command
from connflow.study.published import others_in
from connflow.study.resolved import STUDY_FILE, study_files
from connflow.study.resources import PROCESS_GB, controller_gb, job_megabytes, joint_cost, matrix_file_size, table_cost
from connflow.study.run import prepare
from connflow.study.settings import Settings, load_settings

_END = "END_OF_CONNFLOW_FILE"


@dataclass
class Chain:
    """Each job starts when the one before it has ended, however that ended."""

    plan: Plan
    scheduler: Scheduler
    folder: Path
    jobs: list[Job]

    def files(self) -> dict[str, str]:
        """The jobs read a study file of their own, so the user's may change while they wait."""
        scripts = {f"{job.stem}.sh": self.scheduler.script(job) for job in self.jobs}
        return study_files(self.plan) | scripts

    def as_shell(self) -> str:
        """A script that does what `submit` does."""
        folder = shlex.quote(str(self.folder))
        lines = ["set -e", f"mkdir -p {folder}", f"cd {folder}"]
        for name, text in self.files().items():
            lines += ["", f"cat > {name} <<'{_END}'", text + _END]
        lines.append("")
        for place, job in enumerate(self.jobs):
            words = [*self.scheduler.submitter, *(self.scheduler.after("${job%%[!0-9]*}") if place else [])]
            lines += [f"job=$({' '.join(words)} {job.stem}.sh)", f'echo "{job.stem}: job $job"']
        return "\n".join([*lines, ""])

    def submit(self) -> list[str]:
        """The jobs' numbers. If one is refused, none stays in the queue."""
        for name, text in self.files().items():
            write_bytes(self.folder / name, text.encode())
        numbers: list[str] = []
        try:
            for job in self.jobs:
                numbers.append(self.scheduler.submit(self.folder, job, numbers[-1] if numbers else None))
            self._check_they_can_start(numbers)
        except BaseException as error:
            self.scheduler.cancel(numbers[::-1])
            if isinstance(error, SchedulerError):
                raise InputError(
                    f"Nothing was submitted. {error} (see [cluster] in the study file, --nprocs and --mem-mb)."
                ) from None
            raise
        return numbers

    def _check_they_can_start(self, numbers: list[str]) -> None:
        try:
            queue = self.scheduler.queue()
        except SchedulerError:
            return
        for number in (number for number in numbers if number in queue and queue[number].stuck):
            raise SchedulerError(f"Job {number} could never start: {queue[number].stuck}")


def plan_chain(
    source: Path,
    output: Path,
    study_file: Path | None,
    overrides: Mapping[str, Any],
    problems: Problems,
    *,
    dry: bool,
    level: Command | None = None,
) -> Chain:
    """Jobs for what is missing; none if nothing is. If `dry`, nothing is written, and the queue is not asked."""
    source, output = source.absolute(), output.resolve()
    settings = load_settings(study_file, overrides, problems)
    settings.execution = settings.execution.replace(plugin=_chosen_scheduler(settings, problems))
    scheduler = SCHEDULERS[settings.execution.plugin](settings.cluster)
    for path in (source, output):
        if not str(path).isprintable():
            problems.error(
                f"The path {str(path)!r} holds a line break or the like, and cannot go into a script; rename it."
            )
    with TemporaryDirectory() as scratch:
        plan, work = prepare(source, output, level or "all", settings, problems, scratch=Path(scratch) if dry else None)
        if level is None:
            _check_group_is_whole(plan, output)
        name = f"connflow-{hashlib.sha256(str(output).encode()).hexdigest()[:8]}"
        if not dry and (earlier := [n for n, job in scheduler.queue().items() if job.name.startswith(name)]):
            raise InputError(
                f"Jobs for {output} are still in the queue ({listing(earlier)}); wait for them to end, or cancel "
                f"them with `{scheduler.canceller} {' '.join(earlier)}`."
            )
        folder = work / "submitted" / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
        survey = Survey(plan, output, with_group=level != "participant")
        options: list[str | Path] = ["--config-file", folder / STUDY_FILE, "--work-dir", work]
        return Chain(plan, scheduler, folder, list(_Jobs(plan, survey, scheduler, name, [source, output], options)))


def _check_group_is_whole(plan: Plan, output: Path) -> None:
    """A batch of participants must not replace the whole study's group results by accident."""
    if plan.settings.input.participant_label and (others := others_in(output, plan.dataset)):
        raise InputError(
            f"{output} also holds results of {listing(others)}, whom the group's job would leave out. Add "
            "--level participant to do without that job, or --level all for group results of the chosen people alone."
        )


def _chosen_scheduler(settings: Settings, problems: Problems) -> str:
    if settings.execution.plugin in SCHEDULERS:
        return settings.execution.plugin
    if len(present := [name for name, scheduler in SCHEDULERS.items() if scheduler.is_here()]) != 1:
        found = "both sbatch and qsub" if present else "neither sbatch nor qsub"
        raise InputError(*problems.errors, f"This machine has {found}; choose with --plugin SLURM or --plugin SGE.")
    return present[0]


@dataclass
class _Jobs:
    plan: Plan
    survey: Survey
    scheduler: Scheduler
    name: str
    folders: list[Path]
    options: list[str | Path]

    def __iter__(self) -> Iterator[Job]:
        """A job for the group goes through every stage before its own, so it makes up for any that was killed."""
        last = max((task.step.turn for task in self.survey.missing), default=0)
        waits = False
        for turn in range(1, last + 1):
            tasks = [task for task in self.survey.missing if task.step.turn == turn]
            if subjects := sorted({task.entities["sub"] for task in tasks if not task.step.by_group}):
                if waits:
                    yield self._group(turn - 1)
                yield from self._arrays(turn, subjects)
                waits = False
            waits |= any(task.step.by_group for task in tasks)
        if self.survey.needs_group:
            yield self._group(None)

    def _job(
        self, stem: str, level: str, turn: int | None, cores: int, mem_gb: float, labels: Sequence[str] = ()
    ) -> Job:
        """An array if there are `labels`: the participants of each task."""
        execution = self.plan.settings.execution
        mem_mb = execution.mem_mb or job_megabytes(mem_gb)
        options = [
            *self.options,
            "--plugin",
            "MultiProc" if cores > 1 else "Linear",
            "--nprocs",
            cores,
            "--mem-mb",
            mem_mb,
        ]
        options += (["--turn", str(turn)] if turn else []) + ["--no-report"] * (not execution.report)
        lines = [f"exec {self.scheduler.python('-m', 'connflow', *self.folders, level, *options)}"]
        if labels:
            lines = [
                f"labels=({shlex.join(labels)})",
                f'read -ra mine <<<"${{labels[{self.scheduler.task_variable} - 1]}}"',
                f'{lines[0]} --participant-label "${{mine[@]}}"',
            ]
        return Job(f"{self.name}-{stem}", stem, cores, mem_mb, lines, len(labels) or None)

    def _arrays(self, turn: int, subjects: list[str]) -> Iterator[Job]:
        settings, wanted = self.plan.settings, set(subjects)
        runs = [run for run in self.plan.runs.values() if run.run.subject in wanted]
        per_task, size = settings.cluster.participants_per_task, settings.cluster.max_array_size
        cores = min(self._cores, math.ceil(per_task * len(runs) / len(subjects)))
        mem_gb = cores * max(run.mem_gb for run in runs) + PROCESS_GB * (cores > 1)
        labels = [" ".join(subjects[at : at + per_task]) for at in range(0, len(subjects), per_task)]
        for start in range(0, len(labels), size):
            stem = "participants" + f"-turn{turn}" * (turn > 1) + f"-part{start // size + 1}" * (len(labels) > size)
            yield self._job(stem, "participant", turn, cores, mem_gb, labels[start : start + size])

    @property
    def _cores(self) -> int:
        return self.plan.settings.execution.nprocs or 1

    def _group(self, turn: int | None) -> Job:
        return self._job(f"group-turn{turn}" if turn else "group", "group", turn, self._cores, self._group_gb)

    @cached_property
    def _group_gb(self) -> float:
        """From the headers and the atlases, since no result is there yet."""
        plan, runs = self.plan, self.plan.runs.values()
        n_regions = max(
            [len(run.regions) for run in runs] + [len(atlas.regions()) for atlas in plan.atlases.values() if atlas]
        )
        n_volumes = max(run.quality.get("n_volumes", 0) for run in runs)
        needs = [
            table_cost(len(runs), matrix_file_size(n_regions) * (5 if output.use == "pooled" else 1))
            if need.as_table
            else joint_cost(step, len(runs), n_volumes, n_regions, self._cores, None)
            for step in plan.steps
            if step.level == "group"
            for need, _, output in step.sources
        ]
        return controller_gb(self.survey.n_tasks) + max((need.mem_gb for need in needs), default=0)
