"""`LabeledArray`: the one shape that every result has."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from connflow.errors import InputError

Array = NDArray[Any]

#: The table columns that say which run a row belongs to, by BIDS entity, in file-name order.
RUN_COLUMNS = {
    "sub": "participant_id",
    "ses": "session",
    "task": "task",
    "acq": "acq",
    "ce": "ce",
    "rec": "rec",
    "dir": "dir",
    "run": "run",
    "echo": "echo",
    "part": "part",
}


@dataclass(frozen=True, eq=False)
class LabeledArray:
    """Values with named axes, labels along those axes, and metadata that fits in JSON.

    Signals have the axes ``("volume", "region")``. A matrix names one axis twice,
    ``("region", "region")``, and so has one set of labels. An axis may have no labels, or several
    per position (a `pandas.MultiIndex`, such as an edge's source and target). Missing values are NaN.
    """

    values: Array
    axes: tuple[str, ...]
    labels: dict[str, pd.Index] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.values.ndim != len(self.axes):
            raise ValueError(f"{self.values.ndim}-D values cannot have the axes {self.axes}.")
        for axis, size in zip(self.axes, self.values.shape, strict=True):
            if axis in self.labels and len(self.labels[axis]) != size:
                raise ValueError(f"Axis '{axis}' has {size} positions but {len(self.labels[axis])} labels.")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.values, dtype=dtype, copy=copy)

    def __getitem__(self, label: str) -> Array:
        """The values under one label of the last axis."""
        return self.values[..., self.columns.get_loc(label)]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def columns(self) -> pd.Index:
        """The labels of the last axis."""
        return self.labels[self.axes[-1]]

    def in_order(self, regions: pd.Index) -> Array:
        """The values of a square matrix, with its rows and columns in the order of these labels."""
        if self.columns.equals(regions):
            return self.values
        places = self.columns.get_indexer(regions)
        return self.values[np.ix_(places, places)]

    def inherited(self) -> dict[str, Any]:
        """The metadata that stays true of anything computed from this array."""
        return {key: self.metadata[key] for key in _INHERITED if key in self.metadata}

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.values, self.labels.get(self.axes[0]), self.labels.get(self.axes[1]))


_INHERITED = ("Atlas", "AtlasChecksum", "Space", "Regions", "RepetitionTime", "Strategy", "Filter", "DegreesOfFreedom")


@lru_cache(maxsize=8)
def numbered(count: int) -> pd.Index:
    """The labels of things that have no names: 1, 2, 3 and so on."""
    return pd.Index([str(number) for number in range(1, count + 1)])


def as_labeled(data: Any, axes: tuple[str, str]) -> LabeledArray:
    """A two-dimensional array or data frame as a `LabeledArray` with labelled columns."""
    if isinstance(data, LabeledArray):
        return data
    values = np.asarray(data, dtype=float)
    if values.ndim != 2 or (axes[0] == axes[1] and values.shape[0] != values.shape[1]):
        raise InputError(f"Expected a {axes[0]} x {axes[1]} array, but got the shape {values.shape}.")
    columns = data.columns.astype(str) if isinstance(data, pd.DataFrame) else numbered(values.shape[1])
    return LabeledArray(values, axes, {axes[1]: columns})


def vector_of(measures: Mapping[str, Any], metadata: dict[str, Any]) -> LabeledArray:
    """Named numbers."""
    values = np.array(list(measures.values()), float)
    return LabeledArray(values, ("measure",), {"measure": pd.Index(list(measures))}, metadata)


def _as_index(labels: Any) -> pd.Index:
    return labels if isinstance(labels, pd.Index) else pd.Index(labels)


def table_of(columns: Mapping[str, Any], axis: str, rows: Any, metadata: dict[str, Any]) -> LabeledArray:
    """Named columns of numbers. `rows` are the labels along `axis`, or None."""
    labels = {"statistic": pd.Index(list(columns))} | ({} if rows is None else {axis: _as_index(rows)})
    return LabeledArray(np.column_stack(list(columns.values())).astype(float), (axis, "statistic"), labels, metadata)


def exclusion(reason: str, **metadata: Any) -> LabeledArray:
    """What takes the place of a result that a quality rule left out. Loading it raises `Excluded`."""
    return LabeledArray(np.empty(0), ("nothing",), {}, metadata | {"Excluded": reason})
