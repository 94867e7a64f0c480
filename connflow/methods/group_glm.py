"""The group-level linear model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import pandas as pd
from annotated_types import Ge, Le, MinLen

from connflow.errors import InputError, counted, listing
from connflow.labeled import Array, LabeledArray
from connflow.methods.contrasts import contrast_weights
from connflow.methods.features import are_edges, as_feature_table, average_rows, collapse_runs, join_covariates
from connflow.methods.formulas import (
    Design,
    build_design,
    declared_factors,
    find_columns,
    formula_columns,
    parse_formula,
)
from connflow.methods.linear_model import Hypothesis, false_discovery_rate, least_squares, split_design
from connflow.methods.permutation import FeatureSet, family_wise_p
from connflow.parameters import Fraction, Method, Seed

_FEWEST_DEGREES = 2
_ALPHA = 0.05


@dataclass(frozen=True, eq=False)
class _Model:
    design: Design
    weights: Array
    contrast: str
    hypothesis: Hypothesis
    blocks: Array | None
    """None for a one-sample test, which permutes nothing."""
    rows: Array
    """Each run's participant, counting also those who are left out."""
    complete: Array
    """Per participant: whether they have every covariate."""
    notes: list[str]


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
    min_present: Fraction = 0.5
    """A feature is tested only if at least this share of the participants have it."""
    random_state: Seed = 0
    """Seed of the resamplings. In a study it defaults to --random-seed."""

    def _check_together(self) -> None:
        parse_formula(self.formula)

    def covariate_names(self) -> list[str]:
        names = formula_columns(self.formula)
        return [*names, self.blocks] if self.blocks and self.blocks not in names else names

    def check_covariates(self, runs: pd.DataFrame) -> list[str]:
        """Raise `InputError` unless these runs allow the test; give remarks on who would be left out."""
        return self._model(runs).notes

    def compute(self, features: Any, covariates: pd.DataFrame, *, n_threads: int = 1) -> LabeledArray:
        """Features x (n, effect, t or F, p, p_fdr, p_fwe).

        `features` is a feature table, joined to `covariates` on participant_id; or a plain rows x features
        array, whose rows are those of `covariates`.
        """
        self.check_parameters()
        table = as_feature_table(features)
        model = self._model(_covariates_by_row(table, covariates))
        values = average_rows(table.values, model.rows)
        if not model.complete.all():
            values = values[model.complete]

        results = np.full((6, values.shape[1]), np.nan)
        results[0] = np.isfinite(values).sum(axis=0)
        sets, members = [], []
        for present, columns in _by_missingness(values, self.min_present):
            hypothesis = (
                model.hypothesis if present.all() else split_design(model.design.matrix[present], model.weights)
            )
            if hypothesis is None or hypothesis.degrees_of_freedom < _FEWEST_DEGREES:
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

    def _model(self, runs: pd.DataFrame) -> _Model:
        columns = find_columns(self.covariate_names(), runs)
        _check_independent(runs, list(columns.values()))
        factors = declared_factors(self.formula) | {self.blocks}
        people, rows = collapse_runs(
            runs, list(columns.values()), [columns[name] for name in columns if name in factors]
        )
        people = people[list(columns.values())].set_axis(list(columns), axis=1)
        notes = [
            f"Left out for having no {column}: {listing(people.index[absent], 100)}."
            for column in people
            if (absent := people[column].isna().to_numpy()).any()
        ]
        complete = people.notna().all(axis=1).to_numpy()
        if complete.sum() <= _FEWEST_DEGREES:
            raise InputError(
                f"Only {counted(complete.sum(), 'participant')} can enter the model. {' '.join(notes)}".strip()
            )
        design = build_design(self.formula, people[complete])
        notes += [
            f"{column} is fitted as a slope; if its {values.nunique()} values are codes, write C({column})."
            for column, values in design.people.filter(formula_columns(self.formula)).select_dtypes("number").items()
            if column not in declared_factors(self.formula) and _looks_like_codes(values)
        ]
        weights, contrast = contrast_weights(self.contrast, design)
        if (hypothesis := split_design(design.matrix, weights)) is None:
            raise InputError(_why_not_estimable(contrast, design))
        if hypothesis.degrees_of_freedom < _FEWEST_DEGREES:
            raise InputError(
                f"{complete.sum()} participants are too few for a model with {len(design.names)} columns "
                f"({listing(design.names)}); add participants or shorten the formula."
            )
        blocks = pd.factorize(people[self.blocks][complete])[0] if self.blocks else np.zeros(complete.sum(), int)
        if hypothesis.is_one_sample:
            if self.blocks:
                notes.append("A one-sample test flips each person's sign, so blocks play no part.")
            return _Model(design, weights, contrast, hypothesis, None, rows, complete, notes)
        if not hypothesis.varies_within(blocks):
            raise InputError(
                f"blocks: permuting within {self.blocks} leaves nothing to permute for '{contrast}', which "
                "does not vary within the blocks. Remove blocks, or test something that varies within them."
            )
        return _Model(design, weights, contrast, hypothesis, blocks, rows, complete, notes)

    def _metadata(self, table: LabeledArray, model: _Model, results: Array) -> dict[str, Any]:
        people, tested = model.design.people, np.isfinite(results[3])
        noun = "edge" if are_edges(table.columns) else "feature"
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
        schemes = ["sign flips"] if model.blocks is None else ["sign flips", "permutations"]
        inherited = ("Regions", "Atlas", "Space", "AtlasChecksum", "Strategy", "RelationshipMeasure", "Directed")
        return {key: table.metadata[key] for key in inherited if key in table.metadata} | {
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


def _looks_like_codes(values: pd.Series) -> bool:
    return bool(2 < values.nunique() <= min(12, len(values) / 3) and (values % 1 == 0).all())


def _covariates_by_row(table: LabeledArray, covariates: pd.DataFrame) -> pd.DataFrame:
    if "run" in table.labels:
        return join_covariates(table, covariates)
    if len(covariates) != len(table.values):
        raise InputError(f"The features have {len(table.values)} rows but the covariates {len(covariates)}.")
    runs = covariates.reset_index(drop=True)
    return runs if "participant_id" in runs else runs.assign(participant_id=runs.index)


def _check_independent(runs: pd.DataFrame, modelled: list[str]) -> None:
    """Runs of one session and task are averaged; anything else would count a person twice, or mix tasks."""
    for column in ("task", "session"):
        if column not in runs:
            continue
        several = runs.groupby("participant_id")[column].nunique() > 1
        levels = sorted(runs[column].dropna().unique())
        advice = f'choose one with select = {{{column} = "{levels[0]}"}}' if levels else ""
        if several.any():
            raise InputError(
                f"Some participants ({listing(several.index[several], 3)}) have more than one {column} "
                f"({listing(levels)}), and these are not independent; {advice}."
            )
        if column == "task" and len(levels) > 1 and column not in modelled:
            raise InputError(
                f"The participants did different tasks ({listing(levels)}); add task to the formula, or {advice}."
            )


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


def _why_not_estimable(contrast: str, design: Design) -> str:
    message = (
        f"contrast: '{contrast}' cannot be estimated, because it is confounded with other terms of the formula "
        "or does not vary. Remove the term that it is confounded with, or add people who tell them apart."
    )
    factors = [column for column in design.people if design.people[column].nunique() <= 30]
    for tested in (column for column in factors if column.casefold() in contrast.casefold()):
        for other in (column for column in factors if column != tested):
            counts = pd.crosstab(design.people[other], design.people[tested])
            if ((counts > 0).sum(axis=0) == 1).any() or ((counts > 0).sum(axis=1) == 1).all():
                return f"{message}\n{counts.to_string()}"
    return message
