"""Regional signals that another pipeline made."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from connflow.errors import InputError
from connflow.io.files import reading
from connflow.io.regions import MAX_REGIONS, region_metadata, unique_names
from connflow.io.tables import is_number, key_of, parse_numbers, plain_text, read_number_table
from connflow.labeled import Array, LabeledArray, numbered

_CLOCK = re.compile(r"t|tr|vol(ume)?s?|frame|scan|sec(ond)?s?|time(_?(point|step|stamp))?(_?\(?(s|sec|seconds|ms)\)?)?")
_UNNAMED = ("", "unnamed:_0", "index")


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
        if names is not None:
            values = values[:, _column_order(path, unique_names(names), regions)]
        names, metadata = list(regions["name"]), {"Regions": region_metadata(regions)}
    labels = numbered(values.shape[1]) if names is None else pd.Index(unique_names(names))
    return LabeledArray(np.ascontiguousarray(values), ("volume", "region"), {"region": labels}, metadata)


def _column_order(path: Path, header: list[str], regions: pd.DataFrame) -> Array:
    """The column for each row of the regions table: by name if all names match, and otherwise by position."""

    def plain(names: Iterable[object]) -> list[str]:
        return [re.sub(r"[\W_]|\.0+$", "", str(name).casefold()) for name in names]

    for own, wanted in ((header, list(regions["name"])), (plain(header), plain(regions["name"]))):
        if sorted(own) == sorted(wanted) and len(set(own)) == len(own):
            return pd.Index(own).get_indexer(wanted)
    own = plain(header)
    numbers = plain(regions["index"]) if "index" in regions else []
    for wanted in (plain(regions["name"]), numbers if sorted(numbers) == sorted(own) else []):
        words = {name for name in wanted if wanted is numbers or not name.isdecimal()}
        if moved := [at for at, name in enumerate(own) if name in words and name != wanted[at]]:
            raise InputError(
                f"{path} has '{header[moved[0]]}' in column {moved[0] + 1}, but the regions table has it in another "
                "row; put the table in the order of the columns, or spell all names alike."
            )
    return np.arange(len(header))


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
    rising = len(steps) > 2 and (steps > 0).all()
    even = rising and np.allclose(steps, steps[0], rtol=1e-2, atol=0)
    if not (even or (rising and header and (_is_clock(header[0]) or key_of(header[0]) in _UNNAMED))):
        return values, header
    # Gaps in a column of row numbers or times are volumes that were deleted; they keep their place.
    places = np.cumsum([0, *np.rint(steps / steps.min())]).astype(int)
    if places[-1] > 20 * len(places):
        raise InputError(
            f"{path}: the first column counts time, but in uneven steps; connflow needs evenly spaced volumes."
        )
    signals = np.full((places[-1] + 1, values.shape[1] - 1), np.nan)
    signals[places] = values[:, 1:]
    return signals, header and header[1:]


def _is_clock(name: str) -> bool:
    return bool(_CLOCK.fullmatch(key_of(name)))


def _is_numbered_header(rows: list[list[str]]) -> bool:
    """Whether the first row holds region numbers, such as 0 1 2 or 10.0 11.0 17.0, and not a volume."""

    def is_whole(cell: str) -> bool:
        return bool(re.fullmatch(r"\s*-?\d+([.,]0+)?\s*", cell))

    first = [cell.strip() for cell in rows[0]]
    cells = first if is_whole(first[0]) else first[1:]
    if len(rows) < 2 or not all(map(is_whole, cells)) or len(set(cells)) < len(cells):
        return False
    if any(cells == [str(start + at) for at in range(len(cells))] for start in (0, 1)):
        return True
    others = [cell for row in rows[1:] for cell in row[1:3]]
    return 4 * sum(map(is_whole, others)) < len(others)


def _rows_are_regions(path: Path, header: list[str] | None, row_names: list[str]) -> bool:
    """For a table whose rows have names: those of regions, or labels of volumes such as t1, t2?"""

    def stems(labels: list[str]) -> set[str]:
        return {re.sub(r"[\d.,_]+$", "", key_of(label)) for label in labels}

    if all(map(_is_clock, stems(row_names))) or (header and _is_clock(header[0])):
        return False
    if header is None or all(map(_is_clock, stems(header[1:]) - {"", "v", "x"})):
        return True
    raise InputError(
        f"{path} has names for its rows ({row_names[0]}) and for its columns ({header[1]}), so it is unclear which "
        "are regions; save it with time down the rows and no row names."
    )
