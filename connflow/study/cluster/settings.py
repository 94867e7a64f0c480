"""The [cluster] section of the study file."""

import datetime
import re
from typing import Annotated

from annotated_types import Ge, Le
from pydantic import BeforeValidator

from connflow.errors import InputError
from connflow.parameters import Method, NonNegative

_CLOCK = re.compile(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)")
# TOML reads an unquoted 02:00:00 as a time of day.
_TimeLimit = Annotated[
    int | str, BeforeValidator(lambda value: str(value) if isinstance(value, datetime.time) else value)
]


class Cluster(Method):
    """Jobs on SLURM or Grid Engine, for plugin = "SLURM" or "SGE" and for `connflow submit`."""

    queue: str | None = None
    """The queue, or SLURM's partition. By default the cluster's own."""
    account: str | None = None
    """The account to charge."""
    time_limit: _TimeLimit | None = None
    """For each job: "HH:MM:SS", "D-HH:MM:SS", or seconds. By default the queue's own."""
    parallel_environment: str | None = None
    """Grid Engine's name for several cores on one machine, such as smp. Needed if nprocs is above 1."""
    max_jobs: Annotated[int, Ge(1)] = 100
    """The most jobs in the queue at once; for `submit`, the most tasks of an array that run at once."""
    memory_resource: str = "mem_free"
    """Grid Engine's resource for memory per core, such as h_vmem or m_mem_free."""
    options: list[str] | None = None
    """Further options of sbatch or qsub, one to an entry, such as "--qos=long" or "-P lab"."""
    setup: list[str] | None = None
    """Shell commands that each job starts with, such as "module load python"."""
    python: list[str] | None = None
    """The words that start Python in a job, such as ["apptainer", "exec", "connflow.sif", "python"]. By default the
    Python that runs connflow."""
    job_seconds: NonNegative = 120.0
    """The plugins pack runs into a job until its estimated time reaches this. With 0, each run is a job."""
    poll_interval: Annotated[float, Ge(0.1), Le(600)] = 15.0
    """Seconds between the plugins' questions to the scheduler."""
    participants_per_task: Annotated[int, Ge(1), Le(1000)] = 1
    """For `submit`: how many participants one task of an array does."""
    max_array_size: Annotated[int, Ge(1)] = 1000
    """For `submit`: the most tasks that the cluster allows in one array. More make several arrays."""

    @property
    def clock_time(self) -> str | None:
        """The time limit as HH:MM:SS, which both schedulers read."""
        if self.time_limit is None:
            return None
        text = str(self.time_limit).strip()
        if clock := _CLOCK.fullmatch(text):
            total = sum(int(part or 0) * unit for part, unit in zip(clock.groups(), (86400, 3600, 60, 1), strict=True))
        else:
            total = int(text) if text.isdecimal() else 0
        if total < 60:
            raise InputError(
                f'time_limit: got {self.time_limit!r} but needs a minute or more, as in "02:00:00" or 7200.'
            )
        return f"{total // 3600:02d}:{total // 60 % 60:02d}:{total % 60:02d}"

    def _check_together(self) -> None:
        # These go into the scripts' directives, where quotes mean something else to each scheduler.
        faults = [
            f"{key}: got {value!r} but needs a name of letters, digits and . _ - + , @ : * with no spaces."
            for key in ("queue", "account", "parallel_environment", "memory_resource")
            if (value := getattr(self, key)) is not None and not re.fullmatch(r"[\w*@][\w.+,@:*-]*", value, re.ASCII)
        ]
        faults += [
            f'options: got {option!r} but needs one option with its value, as in "--qos=long" or "-P lab".'
            for option in self.options or []
            if not (option.startswith("-") and option.isprintable())
        ]
        if faults:
            raise InputError(*faults)
        _ = self.clock_time
