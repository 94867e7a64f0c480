"""Contrasts written by name, as weights on the columns of a design."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from connflow.errors import InputError, listing, suggest
from connflow.labeled import Array
from connflow.methods.formulas import Design, factor_columns, level_name, match_name, parse_formula

_OPERAND = re.compile(r"(?<![\w.])(?P<name>C\([^()]*\)|`[^`]+`|[^\W\d][\w.]*)(?:\[(?P<level>[^\]]*)\])?")


def contrast_weights(contrast: str | Sequence[str] | None, design: Design) -> tuple[Array, str]:
    """Rows x design columns, and the contrast spelt out so that its sign is plain. One row gives t, more give F."""
    if contrast is None:
        terms = [str(term) for term in design.spec.terms if str(term) != "1"] or ["Intercept"]
        if len(terms) > 1:
            raise InputError(f"contrast: say what to test; the formula has the terms {listing(terms)}.")
        contrast = terms[0]
    parts = [_one(text.strip(), design) for text in ([contrast] if isinstance(contrast, str) else contrast)]
    weights = np.vstack([rows for rows, _ in parts])
    if not np.abs(weights).max(axis=1, initial=0).min(initial=1) > 1e-12 or not len(weights):
        raise InputError(f"contrast: '{contrast}' compares nothing; name two different levels, or a term.")
    return weights, "; ".join(words for _, words in parts)


def _one(text: str, design: Design) -> tuple[Array, str]:
    from formulaic.errors import FormulaicError
    from formulaic.utils.constraints import LinearConstraints

    if named := _named(text, design):
        return named
    operands: list[Array] = []

    def substitute(match: re.Match[str]) -> str:
        operands.append(_operand(match["name"], match["level"], design))
        return f"v{len(operands) - 1}"

    expression = _OPERAND.sub(substitute, text.replace("\N{MINUS SIGN}", "-"))
    try:
        linear = LinearConstraints.from_spec(expression, [f"v{at}" for at in range(len(operands))])
        valid = operands and not np.any(linear.constraint_values) and np.isfinite(linear.constraint_matrix).all()
    except (FormulaicError, ArithmeticError, LookupError, RuntimeError, ValueError, TypeError, SyntaxError):
        valid = False
    if not valid:
        raise InputError(
            f"contrast: '{text}' cannot be read. Name a term of the formula, or combine levels with + and -, "
            "as in 'group[patient] - group[control]'."
        )
    return np.asarray(linear.constraint_matrix) @ np.array(operands), text


def _operand(name: str, level: str | None, design: Design) -> Array:
    terms = ["Intercept" if str(term) == "1" else str(term) for term in design.spec.terms]
    if level is None:
        if not (named := _named(name, design)):
            raise InputError(f"contrast: the formula has no term '{name}'. {suggest(name, terms)}")
        if len(named[0]) > 1:
            raise InputError(f"contrast: '{name}' has several levels; name one, as in {name}[level].")
        return named[0][0]
    bare = re.sub(r"^C\((.*)\)$", r"\1", name).strip("`")
    if (column := match_name(bare, design.people.columns)) is None:
        raise InputError(f"contrast: the formula has no term '{name}'. {suggest(bare, terms)}")
    levels, level = _levels(design, column), level.strip("'\" ")
    numeric = pd.api.types.is_numeric_dtype(design.people[column])
    if numeric and len(levels) > 2 and f"C({column})" not in "".join(design.names).replace("`", ""):
        raise InputError(
            f"contrast: {column} holds numbers, so the formula fits a slope and has no levels to compare; "
            f"write C({column}) in the formula, or test the slope with the contrast '{column}'."
        )
    if (found := match_name(level, levels) or match_name(level.removeprefix("T."), levels)) is None:
        raise InputError(f"contrast: nobody in the analysis has {column} '{level}'. {suggest(level, levels)}")
    return design.mean_row(column, levels[found])


def _levels(design: Design, column: str) -> dict[str, Any]:
    values = sorted(design.people[column].unique())
    return {level_name(value): value for value in values}


def _named(text: str, design: Design) -> tuple[Array, str] | None:
    """The contrast for a term of the formula, its intercept or the mean; None if `text` is none of them."""
    columns = np.eye(design.matrix.shape[1])
    if text.casefold() in ("1", "intercept") and "Intercept" in design.names:
        return columns[[design.names.index("Intercept")]], "Intercept"
    if ":" in text and text in design.names:
        return columns[[design.names.index(text)]], text
    if (term := _find_term(text, design)) is None:
        return (design.matrix.mean(axis=0, keepdims=True), "mean") if text == "mean" else None
    own = design.spec.term_indices[term]
    if len(term.factors) > 1:
        for other in design.spec.terms:
            extra = set(other.factors) - set(term.factors) if set(other.factors) > set(term.factors) else set()
            if extra and not any(factor.expr.startswith(("center(", "scale(")) for factor in extra):
                raise InputError(
                    f"contrast: {term} is part of {other}, so it would be tested only at zero, or in the first level, "
                    f"of {listing(extra)}. Test {other}, drop it from the formula, or use center()."
                )
        return columns[own], design.names[own[0]] if len(own) == 1 else str(term)

    # A main effect is averaged over the sample. With an interaction in the model, its bare coefficient
    # would be the effect at age zero, or in whichever group comes first in the alphabet.
    (factor,) = term.factors
    column = next(iter(factor_columns(factor)), "")
    lookup = factor.eval_method.value == "lookup"
    if factor.expr.startswith("C(") or (lookup and isinstance(design.people[column].dtype, pd.CategoricalDtype)):
        levels = _levels(design, column)
        if len(levels) < 2:
            raise InputError(f"contrast: everybody in the analysis has the same {column}, so it cannot be tested.")
        means = np.array([design.mean_row(column, value) for value in levels.values()])
        first, second, *others = levels
        return means[1:] - means[0], column if others else f"{column}[{second}] - {column}[{first}]"
    shared = [at for other in design.spec.terms if factor in other.factors for at in design.spec.term_indices[other]]
    if len(shared) == len(own):
        return columns[own], str(term)
    if not lookup:
        raise InputError(
            f"contrast: {term} is part of an interaction, so its coefficient depends on the reference level; "
            f"use the plain column {column} in the formula, or test the interaction."
        )
    low, high = design.people[column].min(), design.people[column].max()
    slope = (design.mean_row(column, high) - design.mean_row(column, low)) / ((high - low) or 1)
    return (slope * columns[shared].sum(axis=0))[None], str(term)


def _find_term(text: str, design: Design) -> Any | None:
    """The term spelt as `text`, or as `text` once functions such as C() are set aside."""
    if re.search(r"[\[+]", re.sub(r"`[^`]*`|\([^()]*\)", "", text)):
        return None
    try:
        parsed = list(parse_formula(f"0 + {text}"))
    except InputError:
        return None
    if len(parsed) != 1 or re.search(r"[-*/]", re.sub(r"`[^`]*`|\(.*\)", "", text)):
        return None
    wanted = {factor.expr.casefold() for factor in parsed[0].factors}
    for spell in (lambda factor: [factor.expr], factor_columns):
        terms = [
            term
            for term in design.spec.terms
            if {name.casefold() for factor in term.factors for name in spell(factor)} == wanted
        ]
        if len(terms) == 1:
            return terms[0]
    return None
