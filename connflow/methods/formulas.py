"""From a formula and a table of people to a design matrix, without running arbitrary code."""

import ast
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from connflow.errors import InputError, Problems, listing, suggest
from connflow.labeled import Array

FUNCTIONS = ("C", "I", "center", "scale", "poly", "bs", "log", "log2", "log10", "exp", "sqrt")
_ARITHMETIC = (ast.Expression, ast.BinOp, ast.UnaryOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.USub, ast.Load)
_MAX_LENGTH = 2000
_MAX_OPERATORS = 10
_CONTEXT = {"sqrt": np.sqrt}


def parse_formula(text: str) -> Any:
    """Parse, and refuse anything but columns, arithmetic and a few functions."""
    from formulaic import Formula, SimpleFormula
    from formulaic.errors import FormulaicError

    right = text.strip().removeprefix("~")
    bare = re.sub(r"`[^`]*`", "x", right)
    powers = re.findall(r"(?:\*\*|\^)\s*(\d*)", bare)
    crossings = max(part.count("*") for part in bare.replace("**", "").split("+"))
    if len(text) > _MAX_LENGTH or crossings > _MAX_OPERATORS or any(len(power) != 1 for power in powers):
        raise InputError("formula: it is too large; use fewer interactions, and powers from 1 to 9.")
    outside = bare
    while outside != (outside := re.sub(r"\([^()]*\)", "#", outside)):
        pass
    if power := re.search(r"(\w+)\s*(\*\*|\^)\s*(\d)", outside):
        raise InputError(
            f"formula: here {power[0]} would mean just {power[1]}; for a power, write I({power[1]}**{power[3]})."
        )
    try:
        formula = Formula(right)
    except (FormulaicError, SyntaxError, RecursionError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"formula: '{text}' cannot be read ({reason}); write it as 'group + age'.") from None
    if not isinstance(formula, SimpleFormula) or not right.strip() or not len(formula):
        raise InputError(f"formula: '{text}' should list only the predictors, such as 'group + age', or '1'.")
    for term in formula:
        for factor in term.factors:
            factor_columns(factor)
    return formula


def factor_columns(factor: Any) -> list[str]:
    """The columns that one factor of a formula reads."""
    if factor.eval_method.value != "python":
        return [factor.expr] if factor.eval_method.value == "lookup" else []
    quoted = re.findall(r"`([^`]*)`", factor.expr)
    numbers = iter(range(len(quoted)))
    refusal = InputError(
        f"formula: '{factor.expr}' is not allowed. A formula may use columns, numbers, arithmetic "
        f"and the functions {', '.join(FUNCTIONS)}."
    )
    try:
        bare = re.sub(r"`[^`]*`", lambda _: f"quoted_{next(numbers)}_", factor.expr)
        tree = ast.parse(re.sub(r"(?<![\w.])np\.(?=(log|log2|log10|exp|sqrt)\()", "", bare), mode="eval")
    except (SyntaxError, RecursionError):
        raise refusal from None
    aliases = {f"quoted_{number}_": name for number, name in enumerate(quoted)}
    called = {id(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    columns = []
    for node in ast.walk(tree):
        if id(node) in called:
            allowed = isinstance(node, ast.Name) and node.id in FUNCTIONS
        elif isinstance(node, ast.Name):
            allowed = True
            columns.append(aliases.get(node.id, node.id))
        elif isinstance(node, ast.Constant):
            allowed = isinstance(node.value, int | float)
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow):
            allowed = isinstance(node.right, ast.Constant)
        else:
            allowed = isinstance(node, (*_ARITHMETIC, ast.Call, ast.keyword))
        if not allowed:
            raise refusal
    return list(dict.fromkeys(columns))


def formula_columns(text: str) -> list[str]:
    names = (name for term in parse_formula(text) for factor in term.factors for name in factor_columns(factor))
    return list(dict.fromkeys(names))


def declared_factors(text: str) -> set[str]:
    """The columns that the formula wraps in C()."""
    factors = (factor for term in parse_formula(text) for factor in term.factors)
    return {name for factor in factors if factor.expr.startswith("C(") for name in factor_columns(factor)}


def level_name(value: Any) -> str:
    """A covariate's value as users write it: 2, not 2.0."""
    return value if isinstance(value, str) else f"{value:.15g}"


def spelling(text: Any) -> str:
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", str(text)).casefold().rstrip(".,;"))


def match_name(name: str, options: Iterable[Any]) -> Any | None:
    """The option spelt like `name`, or failing that the only one that differs from it in case or spacing alone."""
    alike = [option for option in options if spelling(option) == spelling(name)]
    return name if name in alike else alike[0] if len(alike) == 1 else None


def find_columns(names: Iterable[str], table: pd.DataFrame) -> dict[str, str]:
    """The table's own name for each of `names`."""
    found = {name: match_name(name, table.columns) for name in names}
    if missing := [name for name, column in found.items() if column is None]:
        raise InputError(*(f"There is no covariate '{name}'. {suggest(name, table.columns)}" for name in missing))
    return {name: str(column) for name, column in found.items()}


@dataclass(frozen=True, eq=False)
class Design:
    """A design matrix, with what is needed to rebuild it for other values of the covariates."""

    matrix: Array
    people: pd.DataFrame
    spec: Any

    @property
    def names(self) -> list[str]:
        return list(self.spec.column_names)

    def mean_row(self, column: str, value: Any) -> Array:
        """The average design row if everybody had this `value`: its product with the fit is an adjusted mean."""
        altered = self.people.copy()
        altered[column] = pd.Series(value, altered.index, altered[column].dtype)
        return np.asarray(self.spec.get_model_matrix(altered, context=_CONTEXT), float).mean(axis=0)


def build_design(text: str, people: pd.DataFrame) -> Design:
    """`people` has the formula's columns and no missing values. Columns of text are factors."""
    from formulaic.errors import FormulaicError

    formula, people, problems = parse_formula(text), people.copy(), Problems()
    declared = declared_factors(text)
    for column in formula_columns(text):
        if not pd.api.types.is_numeric_dtype(people[column]):
            with problems.collect():
                people[column] = _as_factor(column, people[column].astype(str), column in declared)
    problems.raise_errors()
    try:
        with np.errstate(all="ignore"):
            built = formula.get_model_matrix(people, context=_CONTEXT, na_action="ignore", output="numpy")
    except (FormulaicError, ValueError, TypeError) as error:
        raise InputError(f"formula: '{text}' cannot be evaluated ({str(error).splitlines()[0]}).") from None
    design = Design(np.asarray(built, float), people, built.model_spec)
    if len(undefined := np.argwhere(~np.isfinite(design.matrix))):
        row, column = undefined[0]
        raise InputError(f"formula: {design.names[column]} is not a finite number for {people.index[row]}.")
    return design


def _as_factor(column: str, values: pd.Series, declared: bool) -> pd.Series:
    levels = pd.Series(sorted(values.unique()))
    numeric = levels.str.fullmatch(r"[+-]?[\d.,]+")
    if not declared and numeric.sum() > max(2, len(levels) / 2):
        odd = listing(levels[~numeric] if not numeric.all() else levels[levels.str.contains("[,.]")], 3)
        raise InputError(
            f"'{column}' looks like numbers but also holds {odd}. Write n/a for missing values, decimals with a point "
            f"and no thousands marks, or use C({column}) if it is a factor."
        )
    if (twins := levels.map(spelling).duplicated(keep=False)).any():
        raise InputError(
            f"'{column}' has levels that differ only in case or punctuation ({listing(levels[twins])}); "
            "spell them alike."
        )
    return values.astype(pd.CategoricalDtype(levels))
