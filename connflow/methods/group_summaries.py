"""Descriptions of a group's results: their means, and how much head motion shows in them."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

from connflow.errors import Excluded, InputError
from connflow.labeled import Array, LabeledArray, table_of
from connflow.methods.features import are_edges, average_rows, collapse_runs, join_covariates, to_matrix
from connflow.methods.formulas import find_columns, level_name
from connflow.parameters import Method

MAX_LEVELS = 50
_FEWEST_FOR_QC_FC = 5


def level_names(values: pd.Series) -> pd.Series:
    """A covariate as text, with missing values left missing."""
    return values.map(level_name, na_action="ignore")


class _ByGroup(Method):
    by: list[str] | None = None

    def covariate_names(self) -> list[str]:
        return list(self.by or [])

    def check_covariates(self, runs: pd.DataFrame) -> list[str]:
        for column in find_columns(self.covariate_names(), runs).values():
            if runs[column].nunique() > MAX_LEVELS:
                raise InputError(f"by: '{column}' has over {MAX_LEVELS} levels; name a column of groups.")
        return []

    def _groups(self, runs: pd.DataFrame) -> Iterator[tuple[dict[str, str], pd.DataFrame]]:
        """For each task: everybody's runs, and then each level's."""
        self.check_covariates(runs)
        tasks = runs["task"] if "task" in runs else pd.Series("", runs.index)
        for task in sorted(tasks.unique()):
            scope = {"task": task} if tasks.nunique() > 1 else {}
            yield scope, runs[tasks == task]
            for column in find_columns(self.covariate_names(), runs).values():
                levels = level_names(runs[column]).where(tasks == task)
                yield from (
                    (scope | {column: level}, runs[levels == level]) for level in sorted(levels.dropna().unique())
                )


class GroupMean(_ByGroup):
    """The mean matrix of everybody and of each group, for each task. Correlations are averaged as Fisher z.

    Each participant counts once, however many runs they have.
    """

    by: list[str] | None = None
    """Covariates whose levels each get a mean as well."""

    def compute(self, features: LabeledArray, covariates: pd.DataFrame) -> list[LabeledArray]:
        """The metadata `Group` of each matrix says whose mean it is."""
        self.check_parameters()
        if not are_edges(features.columns):
            raise InputError("A group mean matrix needs a feature table of edges.")
        return [_mean(features, runs, group) for group, runs in self._groups(join_covariates(features, covariates))]


class GroupMeasures(_ByGroup):
    """All runs' measures in one table, and their mean and SD in each group, for each task.

    Each participant counts once, however many runs they have.
    """

    by: list[str] | None = None
    """Covariates whose levels are each described as well."""

    def compute(self, features: LabeledArray, covariates: pd.DataFrame) -> tuple[LabeledArray, LabeledArray]:
        """Runs x measures, whose metadata `Groups` has the rows of each group; and (group, measure) x (n, mean, sd)."""
        self.check_parameters()
        names = pd.Index([":".join(key) if isinstance(key, tuple) else key for key in features.columns])
        members, rows = [], {}
        for group, runs in self._groups(join_covariates(features, covariates)):
            people = pd.DataFrame(average_rows(features.values[runs.index], pd.factorize(runs["participant_id"])[0]))
            title = ", ".join(f"{key} {level}" for key, level in group.items()) or "everybody"
            rows[title] = pd.DataFrame({"n": people.count(), "mean": people.mean(), "sd": people.std()}).set_axis(names)
            members.append({"Group": group, "Rows": runs.index.tolist()})
        summary, about = (
            pd.concat(rows, names=["group", "measure"]),
            {"Scale": features.metadata.get("Scale", "linear")},
        )
        table = LabeledArray(
            features.values, features.axes, features.labels | {"feature": names}, about | {"Groups": members}
        )
        return table, table_of(dict(summary.items()), "row", summary.index, about)


def _mean(features: LabeledArray, runs: pd.DataFrame, group: dict[str, str]) -> LabeledArray:
    rows, ids = pd.factorize(runs["participant_id"], sort=True)
    people = average_rows(features.values[runs.index], rows)
    (mean,) = average_rows(people, np.zeros(len(ids), int))
    metadata = features.metadata | {
        "Group": group,
        "NumberOfParticipants": len(ids),
        "ValidDiagonal": "DiagonalMeasure" in features.metadata,
    }
    metadata.pop("VolumesPerRun", None)
    metadata.pop("ConfoundingPerRun", None)
    correlation = metadata.get("Scale") == "fisher_z"
    matrix = to_matrix(
        np.tanh(mean) if correlation else mean, features.columns, directed=bool(metadata.get("Directed"))
    )
    if correlation:
        metadata["Scale"] = "correlation"
        np.fill_diagonal(matrix.values, np.where(np.isnan(matrix.values).all(axis=0), np.nan, 1))
    return LabeledArray(matrix.values, matrix.axes, matrix.labels, metadata)


class QCFC(Method):
    """QC-FC: each edge's correlation with head motion across participants, and its dependence on distance."""

    motion: str = "mean_fd"
    """The covariate that measures head motion."""

    def compute(self, features: LabeledArray, covariates: pd.DataFrame) -> LabeledArray:
        """Edges x (n, r, p, distance). Raises `Excluded` if motion is known for too few people."""
        from scipy.stats import spearmanr

        self.check_parameters()
        runs = join_covariates(features, covariates)
        if self.motion not in runs.select_dtypes("number").dropna(axis=1, how="all"):
            raise Excluded(f"QC-FC needs {self.motion}, from confounds tables or as a covariate.")
        people, rows = collapse_runs(runs, [self.motion])
        motion = people[self.motion].to_numpy(float)
        moved = np.isfinite(motion)
        if moved.sum() < _FEWEST_FOR_QC_FC or np.ptp(motion[moved]) == 0:
            raise Excluded(f"QC-FC needs a varying {self.motion} in at least {_FEWEST_FOR_QC_FC} participants.")
        n, r = _correlate(average_rows(features.values, rows)[moved], motion[moved])
        if not np.isfinite(r).any():
            raise Excluded(f"QC-FC needs edges that vary in at least {_FEWEST_FOR_QC_FC} participants.")
        p = special.betainc(np.maximum(n - 2, 1) / 2, 0.5, 1 - r**2)
        distance = _edge_lengths(features)
        both = np.isfinite(r + distance)
        dependent = both.sum() > 2 and np.ptp(distance[both]) > 0
        metadata = {
            "NumberOfParticipants": int(moved.sum()),
            "MedianAbsoluteCorrelation": float(np.nanmedian(np.abs(r))),
            "ShareSignificant": float(np.mean(p[np.isfinite(p)] < 0.05)),
            "DistanceDependence": float(spearmanr(distance[both], r[both]).statistic) if dependent else None,
        }
        labels = {"feature": features.columns, "statistic": pd.Index(["n", "r", "p", "distance"])}
        return LabeledArray(np.column_stack([n, r, p, distance]), ("feature", "statistic"), labels, metadata)


def _correlate(values: Array, motion: Array) -> tuple[Array, Array]:
    """Per column, over the rows that it has: their number, and the correlation with `motion`. Overwrites `values`."""
    known = np.isfinite(values)
    motion = motion - motion.mean()
    n, total, squares = np.array([np.ones(len(motion)), motion, motion**2]) @ known
    with np.errstate(invalid="ignore", divide="ignore"):
        values -= values.sum(axis=0, where=known) / n
        values[~known] = 0
        r = motion @ values / np.sqrt((squares - total**2 / n) * np.einsum("pf,pf->f", values, values))
    return n, np.where((n >= _FEWEST_FOR_QC_FC) & np.isfinite(r), np.clip(r, -1, 1), np.nan)


def _edge_lengths(features: LabeledArray) -> Array:
    regions = pd.DataFrame(features.metadata.get("Regions", {}))
    if "x" not in regions or not are_edges(features.columns):
        return np.full(len(features.columns), np.nan)
    centres = regions.set_index("name")[["x", "y", "z"]].astype(float)
    source, target = (centres.reindex(features.columns.get_level_values(at)).to_numpy() for at in (0, 1))
    return np.linalg.norm(source - target, axis=1)
