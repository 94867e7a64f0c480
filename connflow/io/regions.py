"""Tables that describe regions: an atlas's labels, sphere centres, or the columns of supplied signals."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from connflow.errors import InputError, listing
from connflow.io.tables import is_missing, read_table

MAX_REGIONS = 5000
_NAME = ("name", "label", "labels", "region_name", "roi_name", "difumo_names")
_NUMBER = ("index", "id", "value", "component", "region", "roi")
_NETWORK = ("network", "network_label", "yeo_networks7", "networks", "module", "modules")
_SCHAEFER = re.compile(r"\d+Networks_[LR]H_([^_]+)_")


def read_regions(path: Path) -> pd.DataFrame:
    """A row per region: a unique `name`, and `index`, `network`, `x`, `y`, `z`, `radius` where given."""
    table = read_table(path, (*_NAME, *_NUMBER, "x"))
    if len(table.lines) > MAX_REGIONS:
        raise InputError(f"{path} lists {len(table.lines):,} regions; the limit is {MAX_REGIONS:,}.")
    regions = pd.DataFrame(index=range(len(table.lines)))
    numbers = [name for key in _NUMBER if (name := table.find(key))]
    if index := table.find("index") or next(filter(table.is_numeric, numbers), None):
        regions["index"] = _whole_numbers(path, index, table.numbers(index))
    fallback = regions.get("index", regions.index + 1)
    named = table.find(*_NAME) or next((name for name in numbers if name != index), None)
    cells = table.columns[named] if named else [""] * len(regions)
    names = [str(number) if cell in ("", "n/a") else cell for cell, number in zip(cells, fallback, strict=True)]
    side = table.find("hemisphere", "hemi")
    regions["name"] = unique_names(names, table.columns[side] if side else None)
    if network := table.find(*_NETWORK):
        regions["network"] = ["unassigned" if is_missing(cell) else cell for cell in table.columns[network]]
    elif any(matches := [_SCHAEFER.match(name) for name in names]):
        regions["network"] = [match[1] if match else "unassigned" for match in matches]
    for key in ("x", "y", "z", "radius"):
        if column := table.find(key, f"{key}_mm", f"mni_{key}"):
            regions[key] = table.numbers(column)
    if 0 < len(given := {"x", "y", "z"} & set(regions)) < 3:
        raise InputError(f"{path} has only the coordinates {listing(sorted(given))}; give x, y and z.")
    return regions


def _whole_numbers(path: Path, column: str, values: Any) -> Any:
    if not np.all(np.isfinite(values) & (values == np.round(values))):
        raise InputError(f"{path}: column '{column}' needs a whole number in every row.")
    if repeated := [int(value) for value, count in Counter(values).items() if count > 1]:
        raise InputError(f"{path}: column '{column}' repeats {listing(repeated)}; give each region one row.")
    return values.astype(int)


def unique_names(names: Sequence[str], hemispheres: Sequence[str] | None = None) -> list[str]:
    """Tell equal names apart by hemisphere where that is known, and then by a running number."""
    counts = Counter(names)
    sides = hemispheres or [""] * len(names)
    names = [
        f"{name}_{side}" if counts[name] > 1 and not is_missing(side) else name
        for name, side in zip(names, sides, strict=True)
    ]
    counts, taken, unique = Counter(names), set(names), []
    for name in names:
        if counts[name] > 1 or not name:
            stem = name
            name = next(new for at in range(1, 2 * len(names)) if (new := f"{stem}_{at}") not in taken)
            taken.add(name)
        unique.append(name)
    return unique


def region_metadata(regions: pd.DataFrame) -> dict[str, list[Any]]:
    """What figures and later methods need to know of the regions, in a form that fits a sidecar."""
    known = regions.filter(["name", "network", "x", "y", "z"]).round(2).astype(object)
    return known.where(known.notna(), None).to_dict("list")
