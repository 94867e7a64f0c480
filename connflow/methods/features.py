"""The feature table: any per-run result as a row per run and a column per labelled feature."""

from collections.abc import Callable, Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import product
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from connflow.errors import InputError, listing, suggest
from connflow.labeled import RUN_COLUMNS, Array, LabeledArray, as_labeled, numbered

_CARRIED = ("Regions", "Atlas", "Space", "Directed", "DiagonalMeasure", "Sparse", "AlphaPerRun", "OnlyIfVisited")
_MUST_AGREE = {
    "AtlasChecksum": "editions of the atlas",
    "Scale": "scales",
    "RelationshipMeasure": "connectivity measures",
    "Strategy": "denoising strategies",
}


@runtime_checkable
class UsesCovariates(Protocol):
    """A method whose use of covariates a study can check before anything is computed."""

    def covariate_names(self) -> list[str]: ...

    def check_covariates(self, runs: pd.DataFrame) -> list[str]:
        """Raise `InputError` unless these runs, a row each, allow the analysis; return any remarks."""


def feature_table(results: Iterable[LabeledArray], runs: pd.DataFrame) -> LabeledArray:
    """Runs x features, aligned by label. `runs` has a row per result: participant_id, session, task, run.

    An undirected matrix gives its upper triangle, with the diagonal only if that has a `DiagonalMeasure`.
    Correlations become Fisher z, here and nowhere else.
    A feature that a run lacks is NaN.
    """
    runs = runs.filter(list(RUN_COLUMNS.values()))
    if "participant_id" not in runs:
        raise InputError("The runs of a feature table need a participant_id column.")
    order: dict[str, pd.Index] = {}
    layouts: list[tuple[list[pd.Index], pd.Index]] = []
    rows, lengths, confounding, first = [], [], [], None
    for position, result in enumerate(results):
        if not isinstance(result, LabeledArray) or position >= len(runs):
            raise InputError("A feature table needs one LabeledArray for each row of the runs.")
        first = first or result
        check_alike(first, result, partial(_first_and, runs, position))
        values, labels = _in_common_order(result, order)
        layout = next((at for at, (known, _) in enumerate(layouts) if _same(known, labels)), len(layouts))
        if layout == len(layouts):
            layouts.append((labels, _feature_labels(result, labels)))
        if _is_square(result.axes):
            sources, targets = _pairs(result, values.shape[-1])
            values = values[..., sources, targets]
        rows.append((layout, values))
        lengths.append(result.metadata.get("NumberOfVolumes"))
        confounding.append(result.metadata.get("Confounding", {}))
    if first is None or len(rows) < len(runs):
        raise InputError(f"There are {len(rows)} results for {len(runs)} runs; give one each.")

    features = layouts[0][1].append([labels for _, labels in layouts[1:]]).unique()
    places = [features.get_indexer(labels) for _, labels in layouts]
    table = np.full((len(rows), len(features)), np.nan)
    while rows:
        layout, values = rows.pop()
        table[len(rows), places[layout]] = values.ravel()
    metadata = {key: first.metadata[key] for key in (*_CARRIED, *_MUST_AGREE) if key in first.metadata}
    if None not in lengths and first.metadata.get("RelationshipMeasure") not in ("Pearson correlation", "covariance"):
        metadata["VolumesPerRun"] = lengths  # any other estimate is biased by an amount that depends on them
    if names := [name for name in confounding[0] if all(name in own for own in confounding)]:
        metadata["ConfoundingPerRun"] = {name: [own[name] for own in confounding] for name in names}
    if metadata.get("Scale") == "correlation":
        # Two copies of one signal have no finite z.
        table[np.abs(table) > 1 - 1e-12] = np.nan
        np.arctanh(table, out=table)
        metadata["Scale"] = "fisher_z"
    index = pd.MultiIndex.from_frame(runs.fillna("n/a").astype(str))
    return LabeledArray(table, ("run", "feature"), {"run": index, "feature": features}, metadata)


def check_alike(one: LabeledArray, other: LabeledArray, whose: Callable[[], str]) -> None:
    """Raise `InputError` if two results cannot be analysed together. `whose` names them, as in "a and b"."""
    differing = [words for key, words in _MUST_AGREE.items() if one.metadata.get(key) != other.metadata.get(key)]
    if differing or one.axes != other.axes:
        raise InputError(
            f"{whose()} come from different {(differing or ['kinds of data'])[0]}; "
            "run the participant level again for everybody with the same settings."
        )


def _first_and(runs: pd.DataFrame, position: int) -> str:
    names = [" ".join(runs.iloc[at].dropna().astype(str)) for at in (0, position)]
    return f"The results of {names[0]} and {names[1]}"


def _is_square(axes: tuple[str, ...]) -> bool:
    return len(axes) > 1 and axes[-1] == axes[-2]


def _same(known: list[pd.Index], labels: list[pd.Index]) -> bool:
    return all(one.equals(other) for one, other in zip(known, labels, strict=True))


def _pairs(result: LabeledArray, size: int) -> tuple[Array, ...]:
    if result.metadata.get("Directed"):
        return np.nonzero(np.ones((size, size)))
    return np.triu_indices(size, 0 if "DiagonalMeasure" in result.metadata else 1)


def _in_common_order(result: LabeledArray, order: dict[str, pd.Index]) -> tuple[Array, list[pd.Index]]:
    """Sort each axis into the order in which its labels were first seen, so that an edge keeps its direction."""
    values, labels = result.values, []
    for at, axis in enumerate(result.axes):
        own = result.labels[axis] if axis in result.labels else numbered(values.shape[at])
        if not order.setdefault(axis, own).equals(own):
            order[axis] = order[axis].append(own).unique()
            sorting = np.argsort(order[axis].get_indexer(own))
            values, own = values.take(sorting, axis=at), own[sorting]
        labels.append(own)
    return values, labels


def _feature_labels(result: LabeledArray, labels: list[pd.Index]) -> pd.Index:
    axes = result.axes
    leading = labels[:-2] if _is_square(axes) else labels
    flat = [[":".join(key) if isinstance(key, tuple) else str(key) for key in index] for index in leading]
    names = [":".join(key) for key in product(*flat)]
    if not _is_square(axes):
        return pd.Index(names)
    sources, targets = (np.tile(side, len(names)) for side in _pairs(result, len(labels[-1])))
    levels, codes = [labels[-1], labels[-1]], [sources, targets]
    if leading:
        levels, codes = [names, *levels], [np.arange(len(names)).repeat(len(sources) // len(names)), *codes]
    return pd.MultiIndex(levels, codes, names=["feature", "source", "target"][-len(levels) :])


def as_feature_table(data: Any) -> LabeledArray:
    """A data frame keeps the identity of its rows, whether participant_id is a column or in the index."""
    if isinstance(data, pd.DataFrame):
        if "participant_id" in data.columns:
            data = data.set_index([column for column in RUN_COLUMNS.values() if column in data.columns])
        if data.index.nlevels == 1 and not pd.api.types.is_integer_dtype(data.index):
            data = data.rename_axis("participant_id")
        if "participant_id" in data.index.names:
            runs = pd.MultiIndex.from_frame(data.index.to_frame().astype(str))
            return LabeledArray(data.to_numpy(float), ("run", "feature"), {"run": runs, "feature": data.columns})
    return as_labeled(data, ("run", "feature"))


def select_features(table: LabeledArray, patterns: Sequence[str] | None) -> LabeledArray:
    """The columns with a name, or with a part such as a region, that matches one of the shell patterns."""
    if patterns is None:
        return table
    parts = [table.columns.get_level_values(at).astype(str) for at in range(table.columns.nlevels)]
    names, chosen = list(dict.fromkeys(name for part in parts for name in part.unique())), []
    for pattern in patterns:
        if not (
            found := [name for name in names if name == pattern or fnmatchcase(name.casefold(), pattern.casefold())]
        ):
            raise InputError(f"only: no feature is called '{pattern}'. {suggest(pattern, names)}")
        chosen += found
    columns = np.any([part.isin(chosen) for part in parts], axis=0)
    labels = table.labels | {"feature": table.columns[columns]}
    return LabeledArray(table.values[:, columns], table.axes, labels, table.metadata)


def are_edges(features: pd.Index) -> bool:
    return list(features.names) == ["source", "target"]


def to_matrix(values: Array, edges: pd.Index, *, directed: bool = False) -> LabeledArray:
    """Put one value per edge back into a region x region matrix, with NaN elsewhere."""
    sources, targets = edges.get_level_values("source"), edges.get_level_values("target")
    regions = sources.append(targets).unique().rename(None)
    rows, columns = regions.get_indexer(sources), regions.get_indexer(targets)
    matrix = np.full((len(regions),) * 2, np.nan)
    if not directed:
        matrix[columns, rows] = values
    matrix[rows, columns] = values
    return LabeledArray(matrix, ("region", "region"), {"region": regions}, {"Directed": directed})


def join_covariates(features: LabeledArray, covariates: pd.DataFrame) -> pd.DataFrame:
    """A row of covariates for each row of the feature table, matched on participant and run, never on position."""
    return match_covariates(features.labels["run"].to_frame(index=False), covariates)


def match_covariates(runs: pd.DataFrame, covariates: pd.DataFrame) -> pd.DataFrame:
    """`runs`, a table of participant_id and other entities, with their covariates."""
    keys = [column for column in runs if column in covariates]
    if "participant_id" not in keys:
        raise InputError("The covariates need a participant_id column to be matched with the features.")
    finer = [column for column in RUN_COLUMNS.values() if column in covariates and column not in keys]
    if (repeated := covariates.duplicated(keys + finer)).any():
        who = listing(covariates["participant_id"][repeated].unique())
        raise InputError(f"The covariates have several rows for one run of {who}; keep one each.")
    if finer:
        covariates = merge_rows(covariates.drop(columns=finer), keys)
    return runs.merge(covariates.astype(dict.fromkeys(keys, str)), how="left", on=keys)


def merge_rows(covariates: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """For a result that spans several runs: numbers are averaged, and text is missing unless the runs agree."""
    numbers = [column for column in covariates.select_dtypes("number") if column not in keys]
    grouped = covariates.groupby(keys)
    merged = grouped.first().where(grouped.nunique() == 1)
    merged[numbers] = grouped[numbers].mean()
    return merged.reset_index()


def collapse_runs(
    runs: pd.DataFrame, columns: Sequence[str], factors: Collection[str] = ()
) -> tuple[pd.DataFrame, Array]:
    """One row per participant, in order of ID, and each run's row in it. Numbers are averaged, unless `factors`."""
    rows, ids = pd.factorize(runs["participant_id"], sort=True)
    people = pd.DataFrame(index=pd.Index(ids, name="participant_id"))
    for column in dict.fromkeys(columns):
        grouped = runs[column].groupby(rows)
        numeric = pd.api.types.is_numeric_dtype(runs[column]) and column not in factors
        if not numeric and (mixed := grouped.nunique() > 1).any():
            raise InputError(
                f"'{column}' differs between the runs of {listing(ids[mixed.to_numpy()])}, which are averaged; "
                "select runs that agree, or leave the column out."
            )
        people[column] = (grouped.mean() if numeric else grouped.first()).to_numpy()
    return people, rows


def average_rows(values: Array, groups: Array) -> Array:
    """The mean of each group's rows (groups are 0, 1, ...), over the values that are not missing."""
    totals = np.zeros((groups.max() + 1, values.shape[1]))
    counts = np.zeros(totals.shape, np.int32)
    for group, row in zip(groups, values, strict=True):
        known = np.isfinite(row)
        np.add(totals[group], row, out=totals[group], where=known)
        counts[group] += known
    with np.errstate(invalid="ignore"):
        return np.divide(totals, counts, out=totals)
