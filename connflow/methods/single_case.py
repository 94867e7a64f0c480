"""One person against a control group, edge by edge."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from connflow.errors import InputError, counted, listing
from connflow.labeled import Array, LabeledArray
from connflow.methods.case_selection import People, choose
from connflow.methods.cohort import JointFit
from connflow.methods.estimators import EstimatorName, FromCorrelations
from connflow.methods.features import average_rows, feature_table
from connflow.methods.formulas import find_columns
from connflow.methods.group_model import check_independent
from connflow.methods.linear_model import false_discovery_rate
from connflow.methods.tangent import TANGENT_RESIDUAL, Tangent
from connflow.parameters import Method

_ALPHA = 0.05
_FEWEST_CONTROLS = 5
#: With fewer, even a case beyond every control has p_fwe above 0.05.
_ENOUGH_CONTROLS = 19
#: Among fewer edges, the median would be the finding itself.
_FEWEST_EDGES_TO_SCALE = 10
_EDGE_COLUMNS = pd.Index(["n", "effect", "t", "p", "p_fdr", "p_fwe"])
_CASE_COLUMNS = pd.Index(["n_edges", "n_fwe", "n_fdr", "max_abs_t", "statistic", "p_fwe", "spread", "p_spread"])


class CaseResults(NamedTuple):
    results: LabeledArray
    """A row per case."""
    edges: list[LabeledArray]
    """For each case, edges x (n, effect, t, p, p_fdr, p_fwe)."""


class SingleCase(FromCorrelations):
    """Each case against a control group, edge by edge, on tangent residuals from the controls' mean.

    The null comes from leaving out each control in turn, so a finding at FWE 0.05 needs 19 controls or more.
    """

    controls: People
    """The control group: by covariates, as in {diagnosis = "control", site = ["A", "B"]}, or by participant ID."""
    cases: People | None = None
    """Who is tested, in the same form. They never count as controls. By default everybody else."""
    estimator: EstimatorName = "ledoit_wolf"
    """How each run's correlation matrix is estimated. A study sets "precomputed" when the input is a matrix."""

    def _can_read(self, source: Method) -> bool:
        return isinstance(source, Tangent) or super()._can_read(source)

    def covariate_names(self) -> list[str]:
        return [name for rule in (self.controls, self.cases) if isinstance(rule, dict) for name in rule]

    def check_covariates(self, runs: pd.DataFrame) -> list[str]:
        return self._split(runs)[2]

    def _split(self, runs: pd.DataFrame) -> tuple[Array, Array, list[str]]:
        """Which runs are of controls, which of cases, and remarks."""
        controls, notes = choose(runs, self.controls, "controls")
        if self.cases is None:
            unknown = runs[list(find_columns(self.covariate_names(), runs).values())].isna().any(axis=1)
            unknown = unknown.groupby(runs["participant_id"]).transform("any").to_numpy()
            cases = ~controls & ~unknown
            if unknown.any():
                notes.append(f"Left out for a missing covariate: {listing(runs['participant_id'][unknown].unique())}.")
        else:
            cases, more = choose(runs, self.cases, "cases")
            controls, notes = controls & ~cases, notes + more
        if not cases.any():
            raise InputError("cases: nobody is left to test; name the cases, or narrow the controls.")
        if (count := runs["participant_id"][controls].nunique()) < _FEWEST_CONTROLS:
            raise InputError(f"controls: there are {count}, and {_FEWEST_CONTROLS} are needed; widen the group.")
        check_independent(runs[controls | cases], None)
        if count < _ENOUGH_CONTROLS:
            notes.append(f"With {count} controls p_fwe cannot reach 0.05; that takes {_ENOUGH_CONTROLS}.")
        return controls, cases, notes

    def compute(self, runs: Sequence[Any], covariates: pd.DataFrame, *, n_threads: int = 1) -> CaseResults:
        """`covariates` has a row for each of the `runs`: participant_id, and the columns that choose people."""
        self.check_parameters()
        if len(runs) != len(covariates) or "participant_id" not in covariates:
            raise InputError(f"The covariates need a participant_id column and a row for each of the {len(runs)} runs.")
        people = covariates.reset_index(drop=True).astype({"participant_id": str})
        controls, cases, notes = self._split(people)
        ids = [list(people["participant_id"][part]) for part in (controls, cases)]
        data = [[run for run, chosen in zip(runs, part, strict=True) if chosen] for part in (controls, cases)]
        if getattr(runs[0], "metadata", {}).get("RelationshipMeasure") != TANGENT_RESIDUAL:
            tangent = Tangent(estimator=self.estimator)
            fit = tangent.compute(data[0], participants=ids[0], n_threads=n_threads)
            applied = tangent.compute(data[1], participants=ids[1], reference=fit.model, n_threads=n_threads)
            data, notes = [fit.matrices, applied.matrices], notes + _remarks(fit, applied)
        table = feature_table([*data[0], *data[1]], pd.DataFrame({"participant_id": [*ids[0], *ids[1]]}))
        del data
        rows, names = pd.factorize(pd.Series([*ids[0], *ids[1]]))
        values, n_controls = average_rows(table.values, rows), len(set(ids[0]))
        null = ControlNull(values[:n_controls])

        about = {key: value for key, value in table.metadata.items() if key in ("Regions", "Atlas", "Space")}
        about |= {"RelationshipMeasure": TANGENT_RESIDUAL, "NumberOfControls": n_controls}
        edges, summary = [], []
        for name, case in zip(names[n_controls:], values[n_controls:], strict=True):
            results, row = null.test(case)
            labels = {"feature": table.columns, "statistic": _EDGE_COLUMNS}
            group = {"Group": {"sub": name.removeprefix("sub-")}}
            edges.append(LabeledArray(results, ("feature", "statistic"), labels, about | group))
            summary.append(row)
        found = sum(row[1] > 0 for row in summary)
        about |= {
            "Summary": f"Against {n_controls} controls, {found} of {counted(len(edges), 'case')} had an edge "
            "significant at FWE 0.05 within the case.",
            "Controls": list(names[:n_controls]),
            "ControlMaxima": null.maxima.tolist(),
            "Notes": notes + ["Each case is corrected for its edges, not for the number of cases."] * (len(edges) > 1),
        }
        labels = {"participant_id": names[n_controls:], "statistic": _CASE_COLUMNS}
        return CaseResults(LabeledArray(np.array(summary), ("participant_id", "statistic"), labels, about), edges)


def _remarks(controls: JointFit, cases: JointFit) -> list[str]:
    notes = [f"Controls: {note}" for note in controls.model.metadata["Notes"]]
    if lacking := cases.model.metadata["UncorrelatedRegions"]:
        notes.append(f"Cases: treated as uncorrelated where missing, and n/a there: {listing(lacking, 30)}.")
    return notes


class ControlNull:
    """The t values that controls (people x edges, NaN where missing) get when each is tested against the others."""

    def __init__(self, controls: Array) -> None:
        known = np.isfinite(controls)
        self._counts = known.sum(axis=0)
        n = np.where(self._counts >= _FEWEST_CONTROLS, self._counts, np.nan)
        self._mean = controls.sum(axis=0, where=known) / n
        own = np.square(controls - self._mean)
        squares = own.sum(axis=0, where=known)
        squares[~(squares > 1e-20)] = np.nan
        self._error = np.sqrt(squares / (n - 1) * (1 + 1 / n))
        own *= n / (n - 1)
        with np.errstate(divide="ignore"):
            t = np.sqrt(own * (n - 2) / np.maximum(squares - own, 0))
        if not np.isfinite(t).any(axis=1).all():
            raise InputError("The controls have no edges that vary between them; check that their files differ.")
        self._medians = np.nanmedian(t, axis=1)
        self._most_scaling = np.inf if np.isfinite(squares).sum() >= _FEWEST_EDGES_TO_SCALE else 1
        t /= np.clip(self._medians / np.median(self._medians), 1, self._most_scaling)[:, None]
        self.maxima = np.sort(np.nanmax(t, axis=1).clip(max=1e300))
        self._pooled = np.sort(t[~np.isnan(t)])

    def test(self, case: Array) -> tuple[Array, list[Any]]:
        """Edges x (n, effect, t, p, p_fdr, p_fwe), and the case's row of the summary."""
        effect = case - self._mean
        t = effect / self._error
        tested, median = np.isfinite(t), np.nanmedian(np.abs(t))
        # A shorter or noisier scan is further from the controls at every edge, which is no finding about any one.
        spread = median / np.median(self._medians)
        statistic = np.abs(t) / np.clip(spread, 1, self._most_scaling)
        p, p_fwe = (np.where(tested, _tail(null, statistic), np.nan) for null in (self._pooled, self.maxima))
        p_fdr, p_fwe = false_discovery_rate(p), np.maximum(p_fwe, p)
        row = [tested.sum(), np.sum(p_fwe <= _ALPHA), np.sum(p_fdr <= _ALPHA), np.nanmax(np.abs(t))]
        row += [np.nanmax(statistic), np.nanmin(p_fwe), spread, _tail(np.sort(self._medians), median)]
        return np.column_stack([self._counts, effect, t, p, p_fdr, p_fwe]), row


def _tail(null: Array, values: Any) -> Any:
    """The share of a sorted null that is at least as large, counting the value itself."""
    return (1 + len(null) - np.searchsorted(null, values * (1 - 1e-12))) / (1 + len(null))
