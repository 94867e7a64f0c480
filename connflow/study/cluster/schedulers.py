"""Talking to SLURM and Grid Engine: scripts, submitting, asking and cancelling. Every exit code is heeded."""

import math
import os
import pwd
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple
from xml.etree import ElementTree

from connflow.errors import InputError, Problems
from connflow.study.cluster.settings import Cluster

_ANSWER_SECONDS = 120


class SchedulerError(InputError):
    """A command of the scheduler failed. The text has its own words."""


@dataclass(frozen=True)
class Job:
    name: str
    """In the queue; of letters, digits and hyphens."""
    stem: str
    """Of its script and logs, in the folder that it is submitted from."""
    cores: int
    mem_mb: int
    lines: Sequence[str]
    """Of shell."""
    n_tasks: int | None = None
    """For an array, whose tasks count from 1."""


class Queued(NamedTuple):
    name: str
    stuck: str
    """Why it will never start; empty if it may."""


class Scheduler:
    submitter: ClassVar[list[str]]
    """The command that prints a new job's number first."""
    canceller: ClassVar[str]
    task_variable: ClassVar[str]
    _marker: ClassVar[str]
    _unsafe: ClassVar[str]
    """Characters that the scheduler would interpret in the path of a job's folder."""

    def __init__(self, settings: Cluster) -> None:
        self.settings = settings

    def _directives(self, job: Job) -> Iterator[str | None]:
        raise NotImplementedError

    def after(self, job_id: str) -> list[str]:
        """The options that hold a job until another has ended, however it ends."""
        raise NotImplementedError

    def queue(self) -> dict[str, Queued]:
        """This user's jobs that have not ended, by number, from one question."""
        raise NotImplementedError

    @classmethod
    def is_here(cls) -> bool:
        return shutil.which(cls.submitter[0]) is not None

    def check(self, cores: int, work: Path, problems: Problems) -> None:
        if unsafe := sorted({letter for letter in str(work) if letter in self._unsafe or not letter.isprintable()}):
            problems.error(
                f"{self.submitter[0]} cannot keep logs in {str(work)!r}, whose path holds "
                f"{' '.join(map(repr, unsafe))}; choose another folder with --work-dir."
            )

    def python(self, *arguments: str | Path | int) -> str:
        """A shell command that runs Python in a job."""
        return shlex.join([*(self.settings.python or [sys.executable]), *map(str, arguments)])

    def script(self, job: Job) -> str:
        directives = [*filter(None, self._directives(job)), *(self.settings.options or [])]
        lines = ["#!/bin/bash", *(f"{self._marker} {directive}" for directive in directives), ""]
        return "\n".join([*lines, *(self.settings.setup or []), *job.lines, ""])

    def submit(self, folder: Path, job: Job, after: str | None = None) -> str:
        """Submit the script that lies in `folder`. Returns the job's number."""
        answer = self._call(*self.submitter, *(self.after(after) if after else []), f"{job.stem}.sh", folder=folder)
        if numbers := re.findall(r"^(\d+)(?:[.;]\S*)?\s*$", answer, re.MULTILINE):
            return numbers[-1]
        raise SchedulerError(f"{self.submitter[0]} gave no job number, but said: {answer.strip() or 'nothing'}")

    def cancel(self, job_ids: Sequence[str]) -> None:
        if job_ids:
            with suppress(SchedulerError):  # they may have ended meanwhile
                self._call(self.canceller, *job_ids)

    def _call(self, *command: str, folder: Path | None = None) -> str:
        # SQUEUE_PARTITION and its like would hide jobs, which would then count as ended.
        environment = {key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")}
        try:
            done = subprocess.run(
                command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True,
                errors="replace", timeout=_ANSWER_SECONDS, check=False,
            )  # fmt: skip
        except FileNotFoundError:
            raise SchedulerError(f"There is no {command[0]} on this machine; run connflow on a login node.") from None
        except subprocess.TimeoutExpired:
            raise SchedulerError(f"{command[0]} gave no answer in {_ANSWER_SECONDS} s.") from None
        if done.returncode:
            raise SchedulerError(f"{command[0]} said: {' '.join((done.stderr or done.stdout).split())}")
        return done.stdout


class Slurm(Scheduler):
    submitter: ClassVar[list[str]] = ["sbatch", "--parsable"]
    canceller, task_variable, _marker, _unsafe = "scancel", "SLURM_ARRAY_TASK_ID", "#SBATCH", "%\\"
    _STUCK = re.compile(
        r"Partition(Config|TimeLimit)|PerJob|Max\w+PerNode|BadConstraints|Invalid|NeverSatisfied|requeued.held"
    )

    def _directives(self, job: Job) -> Iterator[str | None]:
        settings = self.settings
        yield from (f"--job-name={job.name}", f"--output={job.stem}-{'%A.%a' if job.n_tasks else '%j'}.log")
        yield from ("--nodes=1", "--ntasks=1", f"--cpus-per-task={job.cores}", f"--mem={job.mem_mb}M")
        yield settings.queue and f"--partition={settings.queue}"
        yield settings.account and f"--account={settings.account}"
        yield settings.clock_time and f"--time={settings.clock_time}"
        yield f"--array=1-{job.n_tasks}%{settings.max_jobs}" if job.n_tasks else None

    def after(self, job_id: str) -> list[str]:
        return [f"--dependency=afterany:{job_id}"]

    def queue(self) -> dict[str, Queued]:
        answer = self._call("squeue", "--all", "--noheader", f"--user={os.getuid()}", "--format=%F|%t|%r|%j")
        jobs = {}
        for number, state, reason, name in (line.split("|", 3) for line in answer.splitlines() if line.count("|") > 2):
            jobs[number.strip()] = Queued(name, reason if state == "PD" and self._STUCK.search(reason) else "")
        return jobs


class GridEngine(Scheduler):
    submitter: ClassVar[list[str]] = ["qsub", "-terse"]
    canceller, task_variable, _marker, _unsafe = "qdel", "SGE_TASK_ID", "#$", "$"

    def check(self, cores: int, work: Path, problems: Problems) -> None:
        super().check(cores, work, problems)
        if cores > 1 and not self.settings.parallel_environment:
            problems.error(
                f"cluster.parallel_environment: Grid Engine needs it for jobs of {cores} cores; "
                "`qconf -spl` lists the names. Or set nprocs to 1."
            )

    def _directives(self, job: Job) -> Iterator[str | None]:
        settings = self.settings
        yield from (f"-N {job.name}", f"-o {job.stem}-$JOB_ID{'.$TASK_ID' if job.n_tasks else ''}.log")
        yield "-j y -cwd -V -S /bin/bash"
        yield f"-pe {settings.parallel_environment} {job.cores}" if job.cores > 1 else None
        yield f"-l {settings.memory_resource}={math.ceil(job.mem_mb / job.cores)}M"
        yield settings.queue and f"-q {settings.queue}"
        yield settings.account and f"-A {settings.account}"
        yield settings.clock_time and f"-l h_rt={settings.clock_time}"
        yield f"-t 1-{job.n_tasks} -tc {settings.max_jobs}" if job.n_tasks else None

    def after(self, job_id: str) -> list[str]:
        return ["-hold_jid", job_id]

    def queue(self) -> dict[str, Queued]:
        answer = self._call("qstat", "-xml", "-u", pwd.getpwuid(os.getuid()).pw_name)
        try:
            listed = ElementTree.fromstring(answer)
        except ElementTree.ParseError:
            listed = None
        if listed is None or listed.tag != "job_info":
            raise SchedulerError(f"qstat said: {' '.join(answer.split())[:300]}")
        jobs: dict[str, Queued] = {}
        for job in listed.iter("job_list"):
            number = job.findtext("JB_job_number", "")
            if "E" in job.findtext("state", ""):
                jobs[number] = Queued(job.findtext("JB_name", ""), self._error_of(number))
            jobs.setdefault(number, Queued(job.findtext("JB_name", ""), ""))
        return jobs

    def _error_of(self, number: str) -> str:
        with suppress(SchedulerError):
            if reason := re.search(r"^error reason.*?\]: (.*)", self._call("qstat", "-j", number), re.MULTILINE):
                return reason[1]
        return "it is in an error state"


SCHEDULERS: dict[str, type[Scheduler]] = {"SLURM": Slurm, "SGE": GridEngine}
