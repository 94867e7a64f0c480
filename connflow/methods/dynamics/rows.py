"""A table of windows that may be larger than the memory allowed."""

import mmap
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from connflow.errors import InputError
from connflow.labeled import Array

_MB = 2**20
#: Beside the table: the interpreter with its libraries, and the samples and medians of clustering.
_OVERHEAD_MB, _OVERHEAD_SHARE = 500, 0.3
_N_TEMPORARIES, _LEAST_SPARE = 6, 8 * _MB


class Memory(NamedTuple):
    """What a fit may use. By default, half of the machine's memory and the system's temporary folder."""

    megabytes: float | None = None
    folder: Path | None = None


def megabytes_to_hold(n_values: float) -> float:
    """To fit so many single-precision values without a file."""
    return _OVERHEAD_MB + (1 + _OVERHEAD_SHARE) * 4 * n_values / _MB


@dataclass(frozen=True, eq=False)
class Rows:
    """Windows x edges. Walk it by `spans`, so that of a mapped file only a piece at a time stays in memory."""

    values: Array
    spare_bytes: int = 2**30
    """For the largest temporary array."""
    mapping: mmap.mmap | None = None

    @classmethod
    def empty(cls, n_rows: int, n_columns: int, memory: Memory) -> "Rows":
        limit = memory.megabytes or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2 / _MB
        size = 4 * n_rows * n_columns
        fits = megabytes_to_hold(n_rows * n_columns) <= limit or size <= _LEAST_SPARE
        spare = max(int((limit - _OVERHEAD_MB) * _MB - size * fits) // _N_TEMPORARIES, _LEAST_SPARE)
        if fits:
            return cls(np.empty((n_rows, n_columns), np.float32), spare)
        # The file has no name, so nothing is left behind even by a kill.
        with tempfile.TemporaryFile(dir=memory.folder) as file:
            # Room is taken now: on a full disk, a write to the mapping would kill the process without a word.
            getattr(os, "posix_fallocate", lambda *_: file.truncate(size))(file.fileno(), 0, size)
            mapping = mmap.mmap(file.fileno(), size)
        return cls(np.frombuffer(mapping, np.float32).reshape(n_rows, n_columns), spare, mapping)

    def __len__(self) -> int:
        return len(self.values)

    def spans(self, most_rows: int | None = None) -> Iterator[slice]:
        height = max(self.spare_bytes // self.values[0].nbytes, 1) if self.mapping else max(len(self), 1)
        for top in range(0, len(self), height):
            end = min(top + height, len(self))
            for start in range(top, end, most_rows or height):
                yield slice(start, min(start + (most_rows or height), end))
            self.release()

    def among(self, chosen: Array) -> Iterator[slice]:
        """Sorted row numbers, cut into the pieces that lie in one span."""
        for span in self.spans():
            if (piece := slice(*np.searchsorted(chosen, [span.start, span.stop]))).start < piece.stop:
                yield piece

    def release(self) -> None:
        """Hand a mapped file's pages back to the system, which keeps them only while it has room."""
        if self.mapping:
            self.mapping.madvise(mmap.MADV_DONTNEED)

    def take(self, chosen: Array, columns: Array | slice = slice(None)) -> "Rows":
        """A single-precision copy of these rows, which are sorted."""
        copy = np.empty((len(chosen), len(self.values[0][columns])), np.float32)
        for piece in self.among(chosen):
            for at in range(piece.start, piece.stop):
                copy[at] = self.values[chosen[at]][columns]
        return Rows(copy, self.spare_bytes)

    def column_means(self) -> Array:
        return np.sum([self.values[span].sum(axis=0, dtype=float) for span in self.spans()], axis=0) / len(self)


def plain_rows(windows: Any) -> tuple[Array, Array, Array]:
    """Windows x edges, or several runs of them, as one table. Also which rows hold anything, and which of those
    follow no other."""
    several = np.ndim(windows) == 3 if isinstance(windows, np.ndarray) else isinstance(windows, list | tuple)
    runs = list(windows) if several and len(windows) and len(np.shape(windows[0])) == 2 else [windows]
    layouts = {(np.shape(run)[1:], *getattr(run, "metadata", {}).get("EdgeRegions", ())) for run in runs}
    if len(layouts) > 1 or len(np.shape(runs[0])) != 2 or not all(np.shape(runs[0])):
        raise InputError("Expected windows x edges, or a list of them with the same edges in the same order.")
    table = np.asarray(runs[0]) if len(runs) == 1 else np.concatenate(runs)
    table = np.ascontiguousarray(table, np.float32 if table.dtype == np.float32 else float)
    present = np.isfinite(table @ np.ones(table.shape[1], table.dtype))
    for row in np.flatnonzero(~present):
        present[row] = np.isfinite(table[row]).any()
    starts = np.cumsum([0, *(np.shape(run)[0] for run in runs)])
    at = np.flatnonzero(present)
    return table, present, (np.diff(at, prepend=-2) > 1) | np.isin(at, starts)


def complete_part(table: Array, present: Array, among: Array | bool = True) -> tuple[Rows, Array]:
    """The present rows, in those columns `among` the allowed that they all have; and which those are."""
    table = table if present.all() else table[present]
    columns = np.isfinite(np.ones(len(table), table.dtype) @ table) & among
    if not len(table) or not columns.any():
        raise InputError("No edge has a value in every window.")
    return Rows(table if columns.all() else np.ascontiguousarray(table[:, columns])), columns


def fitted_part(windows: Any, fitted: Array) -> tuple[Rows, Array, Array]:
    """What new windows share with the rows x edges of a fit; and which of their rows and columns that is."""
    table, present, _ = plain_rows(windows)
    if table.shape[1] != fitted.shape[1]:
        raise InputError(f"The fit had {fitted.shape[1]} edges, but these windows have {table.shape[1]}.")
    rows, columns = complete_part(table, present, np.isfinite(fitted[0]))
    return rows, present, columns


def widened(values: Array, columns: Array) -> Array:
    """With NaN in the columns that were left out."""
    whole = np.full((len(values), len(columns)), np.nan, values.dtype)
    whole[:, columns] = values
    return whole
