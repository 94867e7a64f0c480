"""Tables of covariates, such as ``participants.tsv``."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from connflow.errors import InputError, Problems, listing
from connflow.io.bids import entity_label
from connflow.io.tables import Table, is_missing, is_number, parse_number, read_table
from connflow.labeled import RUN_COLUMNS

ID_COLUMNS = ("participant_id", "participant", "subject_id", "sub_id", "subject", "sub")
_MISSING_CODES = (-999, -9999)


def key_columns(table: Table) -> dict[str, str]:
    """The table's own name for each entity that it has."""
    names = {"sub": table.find(*ID_COLUMNS)} | {
        key: table.find(column, f"{column}_id") for key, column in RUN_COLUMNS.items() if key != "sub"
    }
    return {key: name for key, name in names.items() if name}


def row_entities(table: Table) -> list[dict[str, str]]:
    problems, columns, rows = Problems(), key_columns(table), []
    spellings: dict[str, str] = {}
    for row, line in enumerate(table.lines):
        with problems.collect(f"{table.path}, line {line}: "):
            cells = {key: table.columns[name][row] for key, name in columns.items()}
            if not cells["sub"]:
                raise InputError("the participant_id is empty; fill it in or delete the row.")
            given = {key: cell for key, cell in cells.items() if key == "sub" or not is_missing(cell)}
            rows.append({key: entity_label(key, cell) for key, cell in given.items()})
            spelt = cells["sub"].casefold().removeprefix("sub-")
            if (other := spellings.setdefault(rows[-1]["sub"], spelt)) != spelt:
                raise InputError(f"'{spelt}' and '{other}' would both be sub-{rows[-1]['sub']}; rename one.")
    problems.raise_errors()
    return rows


def covariates_of(table: Table, skip: Collection[str] = ()) -> pd.DataFrame:
    """The run columns as text, then each other column as numbers or text, with NaN where missing."""
    keys, entities = key_columns(table), row_entities(table)
    columns: dict[str, object] = {
        RUN_COLUMNS[key]: [("sub-" if key == "sub" else "") + row.get(key, "n/a") for row in entities] for key in keys
    }
    for name, cells in table.columns.items():
        if name in keys.values() or name in skip:
            continue
        if table.is_numeric(name):
            numbers = table.numbers(name)
            columns[name] = np.where(np.isin(numbers, _MISSING_CODES), np.nan, numbers)
        else:
            columns[name] = pd.Series([None if _is_absent(cell) else cell for cell in cells], dtype=object)
    return pd.DataFrame(columns)


def _is_absent(cell: str) -> bool:
    return is_missing(cell) or (is_number(cell) and parse_number(cell) in _MISSING_CODES)


def read_covariates(path: Path) -> pd.DataFrame:
    """A row per participant, or per session or run if the table names those."""
    covariates = covariates_of(read_table(path, ID_COLUMNS)).drop_duplicates()
    repeated = covariates.duplicated([column for column in RUN_COLUMNS.values() if column in covariates])
    if repeated.any():
        raise InputError(
            f"{path} has rows that disagree for {listing(covariates['participant_id'][repeated].unique())}; "
            "keep one row each, or add a session column."
        )
    return covariates.reset_index(drop=True)
