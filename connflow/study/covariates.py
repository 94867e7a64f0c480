"""A row of covariates for every run, from the participants table, the manifest and quality measures."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from connflow.errors import InputError, Problems, listing
from connflow.io.bids import loosely, table_row
from connflow.io.covariates import read_covariates
from connflow.labeled import RUN_COLUMNS
from connflow.methods.denoiser import QUALITY_MEASURES
from connflow.methods.features import UsesCovariates
from connflow.methods.formulas import find_columns, match_name
from connflow.methods.group_summaries import MAX_LEVELS, GroupMean
from connflow.study.inputs import Dataset
from connflow.study.steps import StudyStep

_USUAL_GROUPS = ("group", "diagnosis", "site")


def run_keys(dataset: Dataset) -> pd.DataFrame:
    """The entities of each run, indexed by its name."""
    keys = pd.DataFrame([table_row(run.entities) for run in dataset.runs], [run.name for run in dataset.runs])
    return keys.filter(list(RUN_COLUMNS.values())).fillna("n/a")


def run_covariates(dataset: Dataset, problems: Problems) -> pd.DataFrame:
    """Where the participants table and the manifest have the same column, the former counts."""
    table = run_keys(dataset)
    keys = list(table)
    if dataset.covariates is not None:
        own = dataset.covariates.drop(
            columns=[c for c in RUN_COLUMNS.values() if c in dataset.covariates and c not in keys]
        )
        table = table.merge(own.drop_duplicates(keys), how="left", on=keys).set_axis(table.index)
    if dataset.participants is None:
        return table
    people, where = read_covariates(dataset.participants), dataset.participants
    shared = [key for key in keys if key in people]
    for key in shared:
        people[key] = _respelt(people[key], table[key])
    people = people.drop(
        columns=[key for key in RUN_COLUMNS.values() if key in people and key not in shared]
    ).drop_duplicates()
    if (repeated := people.duplicated(shared) & people["participant_id"].isin(table["participant_id"])).any():
        raise InputError(
            f"{where} has rows that disagree for {listing(people['participant_id'][repeated])}; keep one each."
        )
    joined = table[shared].merge(people, how="left", on=shared, indicator="_found").set_axis(table.index)
    if (absent := joined.pop("_found") != "both").any():
        problems.note(f"{where} has no row for {listing(table['participant_id'][absent].unique(), 100)}.")
    unused = people["participant_id"][~people["participant_id"].isin(table["participant_id"])].unique()
    if len(unused) and not dataset.selected:
        problems.note(f"{where} lists participants that have no run: {listing(unused, 100)}.")
    joined = joined.drop(columns=shared)
    return pd.concat([table[[name for name in table if match_name(name, joined.columns) is None]], joined], axis=1)


def _respelt(labels: pd.Series, known: Iterable[str]) -> pd.Series:
    """Labels as the runs spell them, where only letter case or leading zeros differ and there is no doubt."""
    spellings = defaultdict(set)
    for label in known:
        spellings[loosely(label)].add(label)
    present = set(labels)

    def respell(label: str) -> str:
        options = spellings[loosely(label)]
        return next(iter(options)) if len(options) == 1 and not options & present else label

    return labels.map(respell)


def quality_table(measures: Mapping[str, Mapping[str, Any]], runs: pd.Index) -> pd.DataFrame:
    """Runs x quality measures, from each run's measures by name; NaN where there are none."""
    rows = [measures.get(name, {}) for name in runs]
    return pd.DataFrame(rows, runs, list(QUALITY_MEASURES), dtype=float)


def with_quality(covariates: pd.DataFrame, measures: Mapping[str, Mapping[str, Any]]) -> pd.DataFrame:
    """Add the quality measures, under their own spelling. A column that the user supplied is never replaced."""
    table = covariates.copy()
    for name, values in quality_table(measures, table.index).items():
        own = match_name(name, table.columns)
        given = table.pop(own) if own else values
        table[name] = given if given.notna().any() else values
    return table


def grouping_columns(covariates: pd.DataFrame, chosen: Sequence[str] | None, steps: Sequence[StudyStep]) -> list[str]:
    """The covariates by which quality and mean matrices are shown; the likeliest grouping comes first."""
    if chosen is not None:
        GroupMean(by=list(chosen)).check_covariates(covariates)
        return list(find_columns(chosen, covariates).values())
    methods: list[Any] = [step.method for step in steps if isinstance(step.method, UsesCovariates)]
    named = [name for method in methods for name in method.covariate_names()]
    columns = []
    for name in (*named[:1], *_USUAL_GROUPS, *named):
        column = match_name(name, covariates.columns)
        if column is None or column in RUN_COLUMNS.values():
            continue
        levels = covariates[column].nunique()
        factor = name in _USUAL_GROUPS or not pd.api.types.is_numeric_dtype(covariates[column])
        if factor and 1 < levels <= min(MAX_LEVELS, covariates["participant_id"].nunique() - 1):
            columns.append(column)
    return list(dict.fromkeys(columns))
