"""Manifests: a table with one row per run, for data that fMRIPrep did not write."""

from collections import Counter
from difflib import get_close_matches
from pathlib import Path

import numpy as np
import pandas as pd

from connflow.errors import InputError, Problems, listing
from connflow.io.bids import Run, entities_of
from connflow.io.covariates import ID_COLUMNS, covariates_of, key_columns, row_entities
from connflow.io.tables import Table, is_missing, key_of, read_table
from connflow.labeled import Array

_FILES = ("bold", "timeseries", "mask", "confounds", "wm_mask", "csf_mask")
_NUMBERS = ("repetition_time", "high_pass", "low_pass")
_KNOWN = (*_FILES, *_NUMBERS, "space", "events", "gm_probseg")
_LONGEST_REPETITION = 30


def read_manifest(path: Path, problems: Problems) -> tuple[list[Run], pd.DataFrame]:
    """The runs, and a row of covariates for each."""
    table = read_table(path, ID_COLUMNS)
    names = {key: name for key in _KNOWN if (name := table.find(key, key.replace("_", "")))}
    others = [name for name in table.columns if name not in (*names.values(), *key_columns(table).values())]
    local = Problems()
    for name in others:
        # Taking a misspelt 'confounds' for a covariate would skip denoising without a word.
        paths = any(cell.endswith((".tsv", ".csv", ".txt", ".nii", ".gz")) for cell in table.columns[name])
        absent = [key for key in (("confounds", "mask") if paths else _NUMBERS) if key not in names]
        if close := get_close_matches(key_of(name), absent, n=1, cutoff=0.55 if paths else 0.85):
            local.error(f"{path}: unknown column '{name}'. Did you mean '{close[0]}'? If not, remove it.")
    if "bold" not in names and "timeseries" not in names:
        local.error(f"{path} needs a 'bold' or 'timeseries' column of paths; it has {listing(table.columns)}.")
    if "repetition_time" not in names:
        local.error(f"{path} needs a 'repetition_time' column, in seconds; it has {listing(table.columns)}.")
    numbers = {key: np.full(len(table.lines), np.nan) for key in _NUMBERS}
    for key in numbers.keys() & names.keys():
        with local.collect():
            numbers[key] = table.numbers(names[key])
    with local.collect():
        entities = row_entities(table)
    local.raise_errors()

    runs = [_run(table, names, numbers, row, entities[row]) for row in range(len(entities))]
    _check_names(table, runs, problems)
    skip = [name for key, name in names.items() if key != "repetition_time"]
    return runs, covariates_of(table, skip)


def _run(table: Table, names: dict[str, str], numbers: dict[str, Array], row: int, entities: dict[str, str]) -> Run:
    cells = {key: cell for key, name in names.items() if not is_missing(cell := table.columns[name][row])}
    files = {
        key: (table.path.parent / Path(cells[key].replace("\\", "/")).expanduser()).absolute()
        for key in (*_FILES, "events")
        if key in cells
    }
    events = files.pop("events", None)
    seconds, high, low = (float(numbers[key][row]) if numbers[key][row] > 0 else None for key in _NUMBERS)
    space = cells.get("space") or (entities_of(files["bold"]).get("space") if "bold" in files else None)
    run = Run(entities, files, seconds, space, (high, low), events=events)
    where = f"{table.path}, line {table.lines[row]}"
    if ("bold" in files) == ("timeseries" in files):
        run.problems.append(f"{where}: give either a bold or a timeseries file.")
    if seconds is None or seconds > _LONGEST_REPETITION:
        found = cells.get("repetition_time", "")
        run.problems.append(f"{where}: repetition_time is '{found}'; give it in seconds, such as 2.0.")
    if high and low and high >= low:
        run.problems.append(f"{where}: high_pass must be below low_pass; both are in hertz.")
    return run


def _check_names(table: Table, runs: list[Run], problems: Problems) -> None:
    names = Counter(run.name.casefold() for run in runs)
    if repeated := sorted({run.name for run in runs if names[run.name.casefold()] > 1}):
        raise InputError(
            f"{table.path} has more than one row for {listing(repeated)}; "
            "tell them apart with a session, task or run column."
        )
    series = [run.files.get("bold") or run.files.get("timeseries") for run in runs]
    if shared := [path.name for path, count in Counter(series).items() if path and count > 1]:
        problems.note(f"{table.path} lists the same file for several runs: {listing(shared)}.")
