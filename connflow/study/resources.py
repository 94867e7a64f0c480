"""How much memory, and roughly how much time, a step will need, judged from the size of what it reads."""

import math
from typing import NamedTuple

from connflow.methods.dynamics.rows import megabytes_to_hold
from connflow.study.steps import StudyStep

#: A Python process with connflow loaded.
PROCESS_GB = 0.25
#: What a step that can do with less asks of a scheduler, unless --mem-mb says otherwise.
LARGEST_REQUEST_MB = 16_384


class Cost(NamedTuple):
    mem_gb: float
    seconds: float


def image_cost(n_voxels: int, n_volumes: int) -> Cost:
    """The series is streamed, so memory goes with one volume, and with CompCor's volumes x volumes matrices."""
    return Cost(PROCESS_GB + (130 * n_voxels + 40 * n_volumes**2) / 2**30, 0.2 + n_voxels * n_volumes / 5e7)


def cohort_cost(n_runs: int, n_rows: int, n_regions: int, n_threads: int) -> Cost:
    """A joint fit holds a few copies of the signals, and each of its threads up to six of all the matrices."""
    values = n_runs * n_regions * (3 * n_rows + 6 * n_regions * min(n_threads, 5))
    return Cost(0.3 + 8 * values / 2**30, 0.2 * n_runs * (n_regions / 100) ** 2)


def windows_cost(n_values: float, n_fits: int, limit_mb: float | None) -> Cost:
    """Of clustering windows. Past the limit they are mapped from a file, and so take no more."""
    return Cost(min(megabytes_to_hold(n_values), limit_mb or LARGEST_REQUEST_MB) / 1024, n_fits * (1 + n_values / 5e6))


def joint_cost(
    step: StudyStep, n_runs: int, n_volumes: int, n_regions: int, n_threads: int, limit_mb: float | None
) -> Cost:
    """Of a group step that reads a list of runs."""
    if step.replays or step.sources[0][2].kind == "windows":
        n_fits = 1 + getattr(step.method, "n_surrogates", 0)
        return windows_cost(n_runs * n_volumes * n_regions * (n_regions - 1) / 2, n_fits, limit_mb)
    return cohort_cost(n_runs, n_volumes, n_regions, n_threads)


def table_cost(n_runs: int, file_size: int) -> Cost:
    """A matrix as text is five times its triangle in memory, and a test holds about seven copies of the table."""
    return Cost(PROCESS_GB + 1.4 * file_size * n_runs / 2**30, file_size * n_runs / 5e7)


def matrix_file_size(n_regions: int) -> int:
    return 20 * n_regions**2


def controller_gb(n_tasks: int) -> float:
    """The process that holds the plan, the records and the provenance."""
    return PROCESS_GB + 60e3 * n_tasks / 2**30


def job_megabytes(mem_gb: float) -> int:
    """What to ask of a scheduler, which kills a job that takes more: the estimate with a wide margin."""
    return 100 * math.ceil((1.5 * mem_gb + 0.5) * 10.24)
