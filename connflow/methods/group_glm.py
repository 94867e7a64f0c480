"""The group-level linear model."""

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
import pandas as pd
from annotated_types import Ge, Le, MinLen
from scipy import special

from connflow.errors import InputError, counted
from connflow.labeled import Array, LabeledArray
from connflow.methods.features import as_feature_table, average_rows, join_covariates, select_features
from connflow.methods.formulas import (
    parse_formula,
)
from connflow.methods.group_model import FEWEST_DEGREES, GroupModel, build_model, model_columns
from connflow.methods.linear_model import Hypothesis, false_discovery_rate, least_squares, score_test, split_design
from connflow.methods.permutation import FeatureSet, family_wise_p
from connflow.parameters import Fraction, Method, Seed

_ALPHA = 0.05
_FEWEST_VISITORS = 20
_CONFOUNDING = {
    "n_kept": ("The number of volumes", "n_kept"),
    "n_censored": ("The number of censored volumes", "n_censored"),
    "repetition_time": ("The repetition time", "it, or the site,"),
}
_INHERITED = (
    "Regions", "Atlas", "Space", "AtlasChecksum", "Strategy", "RelationshipMeasure", "Directed", "DiagonalMeasure",
)  # fmt: skip


class GroupGLM(Method):
    """A linear model of every feature across participants, with FDR and max-T correction.

    A participant's runs are averaged first. A feature is fitted to the people who have it.
    """

    formula: str
    """The predictors, such as "diagnosis + age + site", or "1" for a one-sample test."""
    contrast: str | Annotated[list[str], MinLen(1)] | None = None
    """Levels to compare ("diagnosis[autism] - diagnosis[control]"), a term ("age" gives t, a factor with
    three or more levels gives F), "mean", or a list of these for a joint F test. May be left out when the
    formula has one term."""
    n_permutations: Annotated[int, Ge(0), Le(1_000_000)] = 5000
    """Resamplings for p_fwe; 0 leaves it out."""
    blocks: str | None = None
    """Permute only within the levels of this covariate, such as "site"."""
    only: Annotated[list[str], MinLen(1)] | None = None
    """Test only the features with these names, such as "dwell*" or "state2"; or the edges of these regions. `*` and
    `?` match as in a shell."""
    min_present: Fraction | None = None
    """A feature is tested only if at least this share of the participants have it. By default half; for the measures
    of a state, which not everybody visits, 20 people will also do."""
    random_state: Seed = 0
    """Seed of the resamplings. In a study it defaults to --random-seed."""

    def _check_together(self) -> None:
        parse_formula(self.formula)

    def covariate_names(self) -> list[str]:
        return model_columns(self.formula, self.blocks)

    def check_covariates(self, runs: pd.DataFrame) -> list[str]:
        """Raise `InputError` unless these runs allow the test; give remarks on who would be left out."""
        return build_model(runs, self.formula, self.contrast, self.blocks).notes

    def compute(self, features: Any, covariates: pd.DataFrame, *, n_threads: int = 1) -> LabeledArray:
        """Features x (n, effect, t or F, p, p_fdr, p_fwe).

        `features` is a feature table, joined to `covariates` on participant_id; or a plain rows x features
        array, whose rows are those of `covariates`.
        """
        self.check_parameters()
        table = select_features(as_feature_table(features), self.only)
        model = build_model(_covariates_by_row(table, covariates), self.formula, self.contrast, self.blocks)
        values = average_rows(table.values, model.rows)
        if not model.complete.all():
            values = values[model.complete]

        results = np.full((6, values.shape[1]), np.nan)
        results[0] = np.isfinite(values).sum(axis=0)
        sets, members = [], []
        for present, columns in _by_missingness(values, self._share(table, len(values))):
            hypothesis = (
                model.hypothesis if present.all() else split_design(model.design.matrix[present], model.weights)
            )
            if hypothesis is None or hypothesis.degrees_of_freedom < FEWEST_DEGREES:
                continue
            part = values if len(columns) == values.shape[1] and present.all() else values[:, columns][present]
            reduced = hypothesis.reduce(part)
            varying = np.linalg.norm(reduced, axis=0) > 1e-10 * np.linalg.norm(part, axis=0)
            if not varying.all():
                part, reduced, columns = part[:, varying], reduced[:, varying], columns[varying]
            if len(columns):
                results[1:4, columns] = least_squares(hypothesis, part, reduced)
                sets.append(FeatureSet(hypothesis, reduced, present))
                members.append(columns)
                if table.metadata.get("Sparse"):
                    robust = _sparse_p(sets[-1], hypothesis, reduced, model)
                    results[3, columns] = np.maximum(results[3, columns], robust)
        if not sets:
            raise InputError("No feature varies and is present in enough participants to be tested.")
        results[4] = false_discovery_rate(results[3])
        if self.n_permutations:
            corrected = family_wise_p(sets, model.blocks, self.n_permutations, self.random_state, n_threads)
            tested = np.concatenate(members)
            results[5, tested] = np.maximum(np.concatenate(corrected), results[3, tested])

        statistics = ["n", "effect", "t" if model.hypothesis.rank == 1 else "F", "p", "p_fdr", "p_fwe"]
        labels = {"feature": table.columns, "statistic": pd.Index(statistics)}
        return LabeledArray(results.T, ("feature", "statistic"), labels, self._metadata(table, model, results))

    def _share(self, table: LabeledArray, n_people: int) -> float:
        if self.min_present is not None:
            return self.min_present
        return min(0.5, _FEWEST_VISITORS / n_people) if table.metadata.get("OnlyIfVisited") else 0.5

    def _metadata(self, table: LabeledArray, model: GroupModel, results: Array) -> dict[str, Any]:
        people, tested = model.design.people, np.isfinite(results[3])
        noun = "edge" if "target" in table.columns.names else "feature"
        found = f"{np.sum(results[4] <= _ALPHA):,} at FDR 0.05"
        if self.n_permutations:
            found = f"{np.sum(results[5] <= _ALPHA):,} significant at FWE 0.05 and {found}"
        summary = f"{model.contrast} in {len(people)} people: of {counted(tested.sum(), noun)}, {found}."
        notes = list(model.notes)
        if fewer := int(np.sum(results[0, tested] < len(people))):
            notes.append(
                f"{counted(fewer, noun)} missing in some people: each was fitted to those who have it (column n)."
            )
        if untested := int(np.sum(~tested)):
            notes.append(f"{counted(untested, noun)} not tested: constant, or present in too few people.")
        notes += _cautions(table, model)
        schemes = ["sign flips"] if model.blocks is None else ["sign flips", "permutations"]
        return {key: table.metadata[key] for key in _INHERITED if key in table.metadata} | {
            "Summary": summary,
            "Formula": self.formula,
            "Contrast": model.contrast,
            "DesignColumns": model.design.names,
            "ContrastWeights": model.weights.round(12).tolist(),
            "DegreesOfFreedom": [model.hypothesis.rank, model.hypothesis.degrees_of_freedom],
            "EffectScale": table.metadata.get("Scale", "linear")
            if model.hypothesis.rank == 1
            else "partial_eta_squared",
            "Resampling": schemes if self.n_permutations else [],
            "Participants": list(people.index),
            "Notes": notes,
        }


def _sparse_p(features: FeatureSet, hypothesis: Hypothesis, reduced: Array, model: GroupModel) -> Array:
    """A robust p for edges that most people lack. The score test is the stricter, but is weak for a small group."""
    tested = model.design.matrix[:, np.abs(model.weights).max(axis=0) > 1e-9]
    if np.isin(tested, (0, 1)).all():
        return special.fdtrc(hypothesis.rank, hypothesis.degrees_of_freedom, features.observed() * (1 + 1e-5))
    return score_test(hypothesis, reduced)


def _cautions(table: LabeledArray, model: GroupModel) -> list[str]:
    """What the way in which the features were estimated means for this test."""
    notes = []
    if table.metadata.get("Sparse"):
        notes.append("As the edges are sparse, p is the larger of those from least squares and from a robust test.")
    if table.metadata.get("AlphaPerRun"):
        notes.append('Each run has its own alpha, which can itself differ between groups; alpha = "cohort" cannot.')
    confounding = {"n_kept": table.metadata["VolumesPerRun"]} if "VolumesPerRun" in table.metadata else {}
    for name, per_run in (confounding | table.metadata.get("ConfoundingPerRun", {})).items():
        values = average_rows(np.array(per_run, float)[:, None], model.rows)[model.complete]
        reduced = model.hypothesis.reduce(values)
        varying = not model.hypothesis.is_one_sample and np.linalg.norm(reduced) > 1e-3 * np.linalg.norm(values)
        if varying and least_squares(model.hypothesis, values, reduced)[2][0] < _ALPHA:
            what, remedy = _CONFOUNDING[name]
            notes.append(
                f"{what} varies with the contrast, and biases this kind of estimate; add {remedy} to the formula."
            )
    return notes


def _covariates_by_row(table: LabeledArray, covariates: pd.DataFrame) -> pd.DataFrame:
    if "run" in table.labels:
        return join_covariates(table, covariates)
    if len(covariates) != len(table.values):
        raise InputError(f"The features have {len(table.values)} rows but the covariates {len(covariates)}.")
    runs = covariates.reset_index(drop=True)
    return runs if "participant_id" in runs else runs.assign(participant_id=runs.index)


def _by_missingness(values: Array, min_present: float) -> Iterator[tuple[Array, Array]]:
    """Each set of people, with the features that exactly they have; the set with most features first."""
    known = np.isfinite(values)
    packed = np.ascontiguousarray(np.packbits(known, axis=0).T)
    _, patterns, counts = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_inverse=True, return_counts=True)
    groups = np.split(np.argsort(patterns, kind="stable"), np.cumsum(counts)[:-1])
    for columns in sorted(groups, key=len, reverse=True):
        present = known[:, columns[0]]
        if present.any() and present.mean() >= min_present:
            yield present, columns
