"""Confounds tables, from fMRIPrep 1.2 on or from elsewhere."""

from pathlib import Path

import pandas as pd

from connflow.errors import InputError
from connflow.io.files import read_sidecar
from connflow.io.tables import key_of, parse_numbers, read_number_table
from connflow.labeled import LabeledArray


def read_confounds(path: Path) -> LabeledArray:
    """Volumes x confounds. The metadata `Masks` has what the sidecar says of CompCor columns."""
    table = read_number_table(path)
    if table.header is None:
        raise InputError(f"{path} has no header row; name its columns as fMRIPrep does (trans_x, csf, ...).")
    if {"RotX", "FramewiseDisplacement"} <= set(table.header):
        raise InputError(
            f"{path} has the columns of an fMRIPrep older than 1.2 (RotX, WhiteMatter); "
            "preprocess again with 1.4 or later."
        )
    names = pd.Index([key_of(name) for name in table.header], dtype=object)
    if names.has_duplicates:
        raise InputError(f"{path} has more than one column named '{names[names.duplicated()][0]}'; keep one.")
    values = parse_numbers(path, table.rows, table.lines, table.header)

    described = {name: entry for name, entry in read_sidecar(path).items() if isinstance(entry, dict)}
    masks = {name: entry["Mask"] for name, entry in described.items() if isinstance(entry.get("Mask"), str)}
    metadata = {"Masks": masks, "Source": str(path)}
    return LabeledArray(values, ("volume", "confound"), {"confound": names}, metadata)
