"""Regional signals that another pipeline made."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from connflow.errors import InputError
from connflow.io.files import reading
from connflow.io.regions import MAX_REGIONS, region_metadata, unique_names
from connflow.io.tables import is_number, key_of, parse_numbers, plain_text, read_number_table
from connflow.labeled import Array, LabeledArray, numbered

_CLOCK_COLUMNS = {"", "unnamed:_0", "index", "time", "t", "volume", "vol", "frame", "tr", "timepoint", "scan"}


def read_signals(path: Path, regions: pd.DataFrame | None = None, n_volumes: int | None = None) -> LabeledArray:
    """Volumes x regions, from ``.npy`` or text.

    A file that is stored regions by time is turned round if its rows are named, or if only that fits
    the number of `regions` or `n_volumes`.
    """
    values, names = (_read_npy(path), None) if path.suffix.lower() == ".npy" else _read_text(path)
    n_regions = None if regions is None else len(regions)

    def fits(shape: tuple[int, ...]) -> bool:
        return n_volumes in (None, shape[0]) and n_regions in (None, shape[1])

    if not fits(values.shape) and fits(values.T.shape):
        values, names = values.T, None
    if min(values.shape) < 2 or values.shape[1] > MAX_REGIONS:
        raise InputError(
            f"{path} holds {values.shape[0]} volumes of {values.shape[1]} regions; connflow needs "
            f"2 to {MAX_REGIONS:,} regions in columns, and time down the rows."
        )
    if np.isinf(values).any():
        raise InputError(f"{path} holds infinite values; write n/a for what is missing.")
    metadata = {}
    if regions is not None:
        if n_regions != values.shape[1]:
            raise InputError(
                f"{path} has {values.shape[1]} columns but the regions table has {n_regions} rows; "
                "give one row per column."
            )
        if names is not None and sorted(names) == sorted(regions["name"]):
            values = values[:, pd.Index(names).get_indexer(regions["name"])]
        names, metadata = list(regions["name"]), {"Regions": region_metadata(regions)}
    labels = numbered(values.shape[1]) if names is None else pd.Index(unique_names(names))
    return LabeledArray(np.ascontiguousarray(values), ("volume", "region"), {"region": labels}, metadata)


def _read_npy(path: Path) -> Array:
    with reading(path):
        try:
            values = np.load(path, mmap_mode="r", allow_pickle=False)
        except (ValueError, EOFError):
            raise InputError(f"{path} is damaged or not an array of numbers; save it with numpy.save.") from None
    if not isinstance(values, np.ndarray) or values.ndim != 2 or values.dtype.kind not in "fiu":
        raise InputError(f"{path} is not a volumes x regions array of numbers; save one with numpy.save.")
    return np.array(values, dtype=float)


def _read_text(path: Path) -> tuple[Array, list[str] | None]:
    table = read_number_table(path)
    header, rows, lines = table.header, table.rows, table.lines
    if header is None and _is_numbered_header(rows):
        header, rows, lines = [plain_text(cell) for cell in rows[0]], rows[1:], lines[1:]
    names = header or list(numbered(len(rows[0])))
    if not any(is_number(row[0]) for row in rows):
        values = parse_numbers(path, [row[1:] for row in rows], lines, names[1:])
        row_names = [plain_text(row[0]) for row in rows]
        return (
            (values.T, row_names)
            if _rows_are_regions(path, header, row_names)
            else (values, names[1:] if header else None)
        )
    values = parse_numbers(path, rows, lines, names)
    steps = np.diff(values[:, 0])
    ticks = len(steps) > 2 and steps[0] > 0 and np.allclose(steps, steps[0], rtol=1e-2, atol=0)
    if ticks and (header is None or key_of(header[0]) in _CLOCK_COLUMNS or steps[0] == 1):
        return values[:, 1:], header and header[1:]
    return values, header


def _is_numbered_header(rows: list[list[str]]) -> bool:
    """Whether the first row holds region numbers, such as 0 1 2 or 10 11 17, and not a volume."""
    first = [cell.strip() for cell in rows[0]]
    cells = first if first[0].isdecimal() else first[1:]
    if len(rows) < 2 or not all(cell.isdecimal() for cell in cells) or len(set(cells)) < len(cells):
        return False
    counts_up = all(int(cell) == int(cells[0]) + at for at, cell in enumerate(cells))
    if counts_up and int(cells[0]) <= 1:
        return True
    others = [cell.strip().lstrip("-") for row in rows[1:4] for cell in row[1:]]
    return 2 * sum(cell.isdecimal() for cell in others) < len(others)


def _rows_are_regions(path: Path, header: list[str] | None, row_names: list[str]) -> bool:
    """For a table whose rows have names: those of regions, or labels of volumes such as t1, t2?"""

    def stems(labels: list[str]) -> set[str]:
        return {re.sub(r"[\d.,_]+$", "", key_of(label)) for label in labels}

    clock = _CLOCK_COLUMNS - {"", "unnamed:_0", "index"}
    if stems(row_names) <= clock or (header and key_of(header[0]) in clock):
        return False
    if header is None or stems(header[1:]) <= clock | {"", "v", "x"}:
        return True
    raise InputError(
        f"{path} has names for its rows ({row_names[0]}) and for its columns ({header[1]}), so it is unclear which "
        "are regions; save it with time down the rows and no row names."
    )
