"""Confounds tables, from fMRIPrep 1.2 on or from elsewhere."""

from pathlib import Path

import pandas as pd

from connflow.errors import InputError
from connflow.io.files import read_sidecar
from connflow.io.tables import key_of, parse_numbers, read_number_table
from connflow.labeled import LabeledArray

_MASK_BY_PREFIX = {"w_comp_cor_": "WM", "c_comp_cor_": "CSF", "t_comp_cor_": "temporal"}


def read_confounds(path: Path) -> LabeledArray:
    """Volumes x confounds. The metadata `Components` lists the CompCor columns of each mask, in order."""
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

    sidecar = read_sidecar(path)
    components: dict[str, list[str]] = {}
    # By length first: a_comp_cor_100 comes after a_comp_cor_99.
    for name in sorted((name for name in names if "_comp_cor_" in name), key=lambda name: (len(name), name)):
        # Before fMRIPrep 21 all anatomical masks share one prefix, and only the sidecar tells them apart.
        described = sidecar.get(name)
        mask = described.get("Mask") if isinstance(described, dict) else None
        if mask := mask or _MASK_BY_PREFIX.get(name[:11]):
            components.setdefault(mask, []).append(name)
    metadata = {"Components": components, "Source": str(path)}
    return LabeledArray(values, ("volume", "confound"), {"confound": names}, metadata)
