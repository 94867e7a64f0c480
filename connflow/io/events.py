"""What happened during a run: BIDS events, or a label for each volume."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from connflow.errors import InputError
from connflow.io.bids import Selection, entities_of
from connflow.io.files import read_text
from connflow.io.tables import is_missing, key_of, read_table

_TIMES = ("onset", "duration")


def find_events(root: Path, entities: Mapping[str, str]) -> Path | None:
    """By BIDS inheritance: the table nearest to the run, among those that name no entity that the run lacks."""
    folders = [root]
    for name in (*(f"{key}-{entities[key]}" for key in ("sub", "ses") if key in entities), "func"):
        folders.append(folders[-1] / name)
    for folder in reversed(folders):
        fitting = [
            path
            for path in sorted(folder.glob("*_events.tsv"))
            if (own := entities_of(path)) and Selection({key: [label] for key, label in own.items()}).accepts(entities)
        ]
        if fitting:
            return max(fitting, key=lambda path: len(entities_of(path)))
    return None


def read_events(path: Path | str, columns: Sequence[str] = ()) -> pd.DataFrame:
    """Numbers or text, with NaN where missing. Without onsets, the header is the row that names one of `columns`, or
    else the first."""
    text = read_text(path := Path(path))
    if not text.strip():
        raise InputError(f"{path} is empty; give events, or a label for each volume.")
    first = re.split(r"[\t,;|\n]", text.strip())[0].strip('" ')
    timed = re.search(r"(^|[\t,;| \"])onset($|[\t,;| \"])", text[:5000], re.IGNORECASE | re.MULTILINE)
    table = read_table(path, ["onset"] if timed else [key_of(name) for name in columns or [first]])
    return pd.DataFrame(
        {
            key_of(name) if key_of(name) in _TIMES else name: table.numbers(name)
            if key_of(name) in _TIMES or table.is_numeric(name)
            else pd.Series([None if is_missing(cell) else cell for cell in cells], dtype=object)
            for name, cells in table.columns.items()
        }
    )
