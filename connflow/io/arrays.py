"""`LabeledArray` files: ``.npz``, or TSV with a JSON sidecar."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic_core import from_json, to_json

from connflow.errors import Excluded, InputError
from connflow.io.covariates import read_covariates
from connflow.io.files import beside, json_bytes, read_sidecar, read_text, reading, write_bytes
from connflow.io.signals import read_signals
from connflow.io.tables import plain_text, read_table, text_row
from connflow.labeled import RUN_COLUMNS, LabeledArray

#: Raise this when the layout of a saved result changes, and keep every older one readable.
FORMAT_VERSION = 1
_LAYOUT_KEYS = ("FormatVersion", "Axes", "LabelNames")


def encode_array(array: LabeledArray, path: Path) -> dict[Path, bytes]:
    """The content of the file at `path`, and of its sidecar."""
    names = {axis: _label_names(axis, index) for axis, index in array.labels.items()}
    sidecar = json_bytes(array.metadata | {"FormatVersion": FORMAT_VERSION, "Axes": array.axes, "LabelNames": names})
    content = _npz_bytes(array, sidecar) if path.suffix == ".npz" else _tsv_bytes(array, names)
    return {path: content, beside(path, ".json"): sidecar}


def save_array(array: LabeledArray, path: Path) -> Path:
    """Write an ``.npz`` that stands alone, or a TSV and its sidecar."""
    for file, content in encode_array(array, path).items():
        if file == path or path.suffix != ".npz":
            write_bytes(file, content)
    return path


def load_array(path: Path | str, *, allow_excluded: bool = False) -> LabeledArray:
    """Read a result of connflow, or a user's own signals, matrix or feature table."""
    path = Path(path)
    if path.suffix == ".npz":
        array = _load_npz(path)
    elif "Axes" in (sidecar := read_sidecar(path)):
        array = _load_tsv(path, sidecar)
    else:
        array = _load_foreign(path)
    if "Excluded" in array.metadata and not allow_excluded:
        raise Excluded(array.metadata["Excluded"])
    return array


def load_metadata(path: Path) -> dict[str, Any]:
    """Of an ``.npz``, without reading its values."""
    with _opened(path) as (_, sidecar):
        return _content(path, sidecar)


def _label_names(axis: str, index: pd.Index) -> list[str]:
    if isinstance(index, pd.MultiIndex):
        return list(index.names)
    return ["Node" if axis == "region" else axis]


def _index(axis: str, names: list[str], levels: list[Any]) -> pd.Index:
    if names in (["Node"], [axis]):
        return pd.Index(levels[0], dtype=object)
    return pd.MultiIndex.from_arrays(levels, names=names)


def _npz_bytes(array: LabeledArray, sidecar: bytes) -> bytes:
    parts: dict[str, Any] = {"values": array.values, "metadata": np.array(sidecar)}
    for axis, index in array.labels.items():
        parts[f"labels_{axis}"] = np.array([index.get_level_values(at) for at in range(index.nlevels)], str)
    buffer = io.BytesIO()
    np.savez(buffer, **parts)
    return buffer.getvalue()


def _tsv_bytes(array: LabeledArray, names: dict[str, list[str]]) -> bytes:
    values = array.values.astype(float).reshape(len(array.values), -1)
    # A JSON encoder finds the shortest digits that round-trip several times faster than repr does.
    text = to_json(values.tolist(), inf_nan_mode="null")
    if (values == np.rint(values)).all(axis=0).any():  # counts are written as 12, not 12.0
        text = text.replace(b".0,", b",").replace(b".0]", b"]")
    if not np.isfinite(values).all():
        text = text.replace(b"null", b"n/a")
    rows = text[2:-2].translate(bytes.maketrans(b",]", b"\t\n")).replace(b"\n\t[", b"\n").splitlines()
    header = list(array.columns) if array.values.ndim == 2 else ["value"]
    if (index := array.labels.get(array.axes[0])) is not None:
        header = names[array.axes[0]] + header
        columns = [index.get_level_values(at) for at in range(index.nlevels)]
        cells = {label: text_row([label]) for column in columns for label in column.unique()}
        rows = [b"\t".join([*map(cells.__getitem__, key), row]) for *key, row in zip(*columns, rows, strict=True)]
    return b"\n".join([text_row(header), *rows, b""])


def check_format(path: Path, content: dict[str, Any]) -> None:
    if isinstance(version := content.get("FormatVersion"), int) and version > FORMAT_VERSION:
        raise InputError(f"{path} was saved by a newer connflow; upgrade to read it.")


def _content(path: Path, sidecar: dict[str, Any]) -> dict[str, Any]:
    check_format(path, sidecar)
    return {key: value for key, value in sidecar.items() if key not in _LAYOUT_KEYS}


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
    """An ``.npz``, and the sidecar inside it."""
    try:
        with reading(path), np.load(path, allow_pickle=False) as file:
            yield file, json.loads(file["metadata"].item())
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{path} is damaged or not from connflow; give signals as .npy or TSV.") from None


def _load_npz(path: Path) -> LabeledArray:
    with _opened(path) as (file, sidecar):
        metadata = _content(path, sidecar)
        labels = {
            axis: _index(axis, names, file[f"labels_{axis}"].tolist()) for axis, names in sidecar["LabelNames"].items()
        }
        return LabeledArray(file["values"], tuple(sidecar["Axes"]), labels, metadata)


def _load_tsv(path: Path, sidecar: dict[str, Any]) -> LabeledArray:
    """The way back from `_tsv_bytes`, through a JSON parser for the same reason."""
    metadata, axes = _content(path, sidecar), tuple(sidecar["Axes"])
    names = sidecar["LabelNames"].get(axes[0], [])
    text = read_text(path)
    try:
        header, *lines = text.splitlines()
        rows = [line.split("\t", len(names)) for line in lines]
        numbers = "],[".join(row.pop() for row in rows).replace("\t", ",").replace("n/a", "NaN")
        values = np.array(from_json(f"[[{numbers}]]"), float)
        columns, *keys = ([*map(plain_text, row)] for row in csv.reader([header, *map("\t".join, rows)], "excel-tab"))
        labels = {axes[-1]: pd.Index(columns[len(names) :], dtype=object)}
        if names:
            labels[axes[0]] = _index(axes[0], names, list(zip(*keys, strict=True)))
        return LabeledArray(values if len(axes) == 2 else values[:, 0], axes, labels, metadata)
    except (ValueError, IndexError, csv.Error):
        raise InputError(
            f"{path} is not as connflow wrote it. Run connflow again; or, to use an edited table, "
            "move it away from its JSON sidecar."
        ) from None


def _load_foreign(path: Path) -> LabeledArray:
    start = "" if path.suffix == ".npy" else read_text(path)[:2000].casefold()
    if re.search(r"participant[ _-]id", start):
        table = read_covariates(path)
        keys = [column for column in RUN_COLUMNS.values() if column in table]
        features = table.drop(columns=keys)
        if text := list(features.select_dtypes(exclude="number")):
            raise InputError(f"{path}: column '{text[0]}' holds text; a feature table has only numbers.")
        labels = {"run": pd.MultiIndex.from_frame(table[keys]), "feature": features.columns}
        return LabeledArray(features.to_numpy(float), ("run", "feature"), labels)
    if re.match(r'\s*"?node"?\s*[\t,;]', start):
        return _load_matrix(path)
    return read_signals(path)


def _load_matrix(path: Path) -> LabeledArray:
    table = read_table(path, ["node"])
    names, *_ = table.columns.values()
    if sorted(names) != sorted(list(table.columns)[1:]):
        raise InputError(f"{path}: the rows and columns of a matrix must name the same regions.")
    values = np.column_stack([table.numbers(name) for name in names])
    known = values[np.isfinite(values)]
    correlation = np.all(np.abs(known) <= 1 + 1e-6) and np.allclose(np.nan_to_num(values.diagonal(), nan=1), 1)
    metadata = {
        "Directed": not np.allclose(values, values.T, equal_nan=True),
        "Scale": "correlation" if correlation else "linear",
    }
    return LabeledArray(values, ("region", "region"), {"region": pd.Index(names)}, metadata)
