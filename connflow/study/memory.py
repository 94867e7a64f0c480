"""How much memory a group step will need, judged from the files that it reads."""

from pathlib import Path

from connflow.io.arrays import load_array


def cohort_gb(paths: list[str], n_threads: int) -> float:
    """A joint fit holds a few copies of the signals, and each of its threads up to six of all the matrices."""
    n_rows, n_regions = load_array(paths[0]).values.shape[-2:]
    return 0.3 + 8 * len(paths) * n_regions * (3 * n_rows + 6 * n_regions * min(n_threads, 5)) / 2**30


def table_gb(paths: list[str]) -> float:
    """A matrix as text is five times its triangle in memory, and a test holds about seven copies of the table."""
    return 0.25 + 1.4 * Path(paths[0]).stat().st_size * len(paths) / 2**30
