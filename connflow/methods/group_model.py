"""Who enters a group model and what it tests, worked out from the covariates alone."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from connflow.errors import InputError, counted, listing
from connflow.labeled import Array
from connflow.methods.contrasts import contrast_weights
from connflow.methods.features import collapse_runs
from connflow.methods.formulas import (
    Design,
    build_design,
    declared_factors,
    find_columns,
    formula_columns,
)
from connflow.methods.linear_model import Hypothesis, split_design

FEWEST_DEGREES = 2


@dataclass(frozen=True, eq=False)
class GroupModel:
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


def model_columns(formula: str, within: str | None) -> list[str]:
    names = formula_columns(formula)
    return [*names, within] if within and within not in names else names


def build_model(runs: pd.DataFrame, formula: str, wanted: str | list[str] | None, within: str | None) -> GroupModel:
    """The model for the contrast `wanted`, permuting `within` a covariate; `InputError` if there is none."""
    columns = find_columns(model_columns(formula, within), runs)
    check_independent(runs, list(columns.values()))
    declared = declared_factors(formula)
    people, rows = collapse_runs(
        runs, list(columns.values()), [columns[name] for name in columns if name in declared or name == within]
    )
    people = people[list(columns.values())].set_axis(list(columns), axis=1)
    notes = [
        f"Left out for having no {column}: {listing(people.index[absent], 100)}."
        for column in people
        if (absent := people[column].isna().to_numpy()).any()
    ]
    complete = people.notna().all(axis=1).to_numpy()
    if complete.sum() <= FEWEST_DEGREES:
        raise InputError(
            f"Only {counted(complete.sum(), 'participant')} can enter the model. {' '.join(notes)}".strip()
        )
    design = build_design(formula, people[complete])
    notes += [
        f"{column} is fitted as a slope; if its {values.nunique()} values are codes, write C({column})."
        for column, values in design.people.filter(formula_columns(formula)).select_dtypes("number").items()
        if column not in declared and _looks_like_codes(values)
    ]
    weights, contrast = contrast_weights(wanted, design)
    if (hypothesis := split_design(design.matrix, weights)) is None:
        raise InputError(_why_not_estimable(contrast, design))
    if hypothesis.degrees_of_freedom < FEWEST_DEGREES:
        raise InputError(
            f"{complete.sum()} participants are too few for a model with {len(design.names)} columns "
            f"({listing(design.names)}); add participants or shorten the formula."
        )
    blocks = pd.factorize(people[within][complete])[0] if within else np.zeros(complete.sum(), int)
    if hypothesis.is_one_sample:
        if within:
            notes.append("A one-sample test flips each person's sign, so blocks play no part.")
        return GroupModel(design, weights, contrast, hypothesis, None, rows, complete, notes)
    if not hypothesis.varies_within(blocks):
        raise InputError(
            f"blocks: permuting within {within} leaves nothing to permute for '{contrast}', which "
            "does not vary within the blocks. Remove blocks, or test something that varies within them."
        )
    return GroupModel(design, weights, contrast, hypothesis, blocks, rows, complete, notes)


def _looks_like_codes(values: pd.Series) -> bool:
    return bool(2 < values.nunique() <= min(12, len(values) / 3) and (values % 1 == 0).all())


def check_independent(runs: pd.DataFrame, modelled: list[str] | None) -> None:
    """Runs of one session and task are averaged; anything else would count a person twice, or mix tasks.

    `modelled` are the columns of the formula, if there is one.
    """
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
        if column == "task" and len(levels) > 1 and column not in (modelled or []):
            remedy = advice if modelled is None else f"add task to the formula, or {advice}"
            raise InputError(f"The participants did different tasks ({listing(levels)}); {remedy}.")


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
