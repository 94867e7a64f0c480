"""One person against a control group, edge by edge."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from connflow.errors import InputError, counted, listing
from connflow.labeled import Array, LabeledArray, as_labeled
from connflow.methods.case_lengths import cropped, matched_lengths
from connflow.methods.case_selection import People, choose
from connflow.methods.case_statistics import EDGE_COLUMNS, FEWEST_CONTROLS, ControlNull
from connflow.methods.estimators import EstimatorName, FromCorrelations
from connflow.methods.features import average_rows, feature_table
from connflow.methods.formulas import find_columns
from connflow.methods.group_model import check_independent
from connflow.methods.tangent import TANGENT_RESIDUAL, Tangent
from connflow.parameters import Method

#: With fewer, even a case beyond every control has p_fwe above 0.05.
_ENOUGH_CONTROLS = 19
_INHERITED = ("Regions", "Atlas", "Space", "Strategy", "RelationshipMeasure")
#: The runs of the controls or of the cases, and whose they are.
Side = tuple[list[Any], list[str]]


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
        if (count := runs["participant_id"][controls].nunique()) < FEWEST_CONTROLS:
            raise InputError(f"controls: there are {count}, and {FEWEST_CONTROLS} are needed; widen the group.")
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
        ids = people["participant_id"]
        are_signals = self.estimator != "precomputed" and not _is_residual(runs[0])
        data = [as_labeled(run, ("volume", "region")) for run in runs] if are_signals else list(runs)
        matched, remarks = matched_lengths(data, ids, controls, cases, are_signals)
        rows, edges, nulls = {}, {}, {}
        for length, names in matched.groupby(matched).groups.items():
            parts = [np.flatnonzero(controls), np.flatnonzero(ids.isin(names))]
            sides = [([cropped(data[at], length) for at in part], list(ids[part])) for part in parts]
            if not _is_residual(runs[0]):
                sides = self._project(sides, notes, n_threads)
            null = nulls[len(names)] = ControlNull(_per_person(*sides[0]).values)
            table = _per_person(*sides[1], like=sides[0][0][0])
            about = {key: value for key, value in table.metadata.items() if key in _INHERITED}
            for name, case in zip(table.labels["run"], table.values, strict=True):
                results, row = null.test(case)
                rows[name] = {"n_volumes": length if are_signals else np.nan} | row
                labels, group = (
                    {"feature": table.columns, "statistic": EDGE_COLUMNS},
                    {"sub": name.removeprefix("sub-")},
                )
                edges[name] = LabeledArray(results, ("feature", "statistic"), labels, about | {"Group": group})
        about |= {"Controls": list(ids[controls].unique()), "ControlMaxima": nulls[max(nulls)].maxima.tolist()}
        summary = _summary(pd.DataFrame.from_dict(rows, "index").loc[matched.index], about, notes + remarks)
        return CaseResults(summary, [edges[name] for name in matched.index])

    def _project(self, sides: list[Side], notes: list[str], n_threads: int) -> list[Side]:
        """The residuals of the controls and of the cases from the controls' mean. Adds to `notes`."""
        (controls, control_ids), (cases, case_ids) = sides
        tangent = Tangent(estimator=self.estimator)
        fit = tangent.compute(controls, participants=control_ids, n_threads=n_threads)
        applied = tangent.compute(cases, participants=case_ids, reference=fit.model, n_threads=n_threads)
        notes += [f"Controls: {note}" for note in fit.model.metadata["Notes"]]
        if lacking := applied.model.metadata["UncorrelatedRegions"]:
            notes.append(f"Cases: treated as uncorrelated where missing, and n/a there: {listing(lacking, 30)}.")
        return [(fit.matrices, control_ids), (applied.matrices, case_ids)]


def _is_residual(run: Any) -> bool:
    return isinstance(run, LabeledArray) and run.metadata.get("RelationshipMeasure") == TANGENT_RESIDUAL


def _per_person(residuals: list[LabeledArray], ids: list[str], like: LabeledArray | None = None) -> LabeledArray:
    """People x edges, with each person's runs averaged, and the edges in the order of the matrix `like`."""
    table = feature_table([like or residuals[0], *residuals], pd.DataFrame({"participant_id": ["", *ids]}))
    rows, names = pd.factorize(pd.Series(ids))
    labels = {"run": names, "feature": table.columns}
    return LabeledArray(average_rows(table.values[1:], rows), table.axes, labels, table.metadata)


def _summary(table: pd.DataFrame, about: dict[str, Any], notes: list[str]) -> LabeledArray:
    summary = (
        f"Against {len(about['Controls'])} controls, {np.sum(table['n_fwe'] > 0)} of {counted(len(table), 'case')} "
        "had an edge significant at FWE 0.05 within the case."
    )
    if len(table) > 1:
        notes.append("Each case is corrected for its edges, not for the number of cases: by chance, 1 in 20 has one.")
    metadata = about | {"Summary": summary, "Notes": list(dict.fromkeys(notes))}
    labels = {"participant_id": table.index.rename(None), "statistic": table.columns}
    return LabeledArray(table.to_numpy(float), ("participant_id", "statistic"), labels, metadata)
