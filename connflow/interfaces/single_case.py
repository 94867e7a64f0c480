"""One person against a control group."""

from pathlib import Path

from connflow.interfaces.base import (
    Interface,
    OutputSpec,
    Results,
    from_inputs,
    input_file,
    output_file,
    parameters_of,
    traits,
)
from connflow.interfaces.cohort import CohortInputSpec, Runs
from connflow.io.covariates import read_covariates
from connflow.methods.features import match_covariates
from connflow.methods.single_case import SingleCase


@parameters_of(SingleCase)
class _CompareCasesInputSpec(CohortInputSpec):
    covariates = input_file("Table with participant_id; not needed if people are chosen by their IDs.")


class _CompareCasesOutputSpec(OutputSpec):
    results = output_file("A row per case.")
    edges = traits.List(output_file(), desc="For each case, edges x (n, effect, t, p, p_fdr, p_fwe).")


class CompareCases(Interface):
    """Test each case's edges against those of a control group."""

    input_spec = _CompareCasesInputSpec
    output_spec = _CompareCasesOutputSpec

    def _compute(self, folder: Path) -> Results:
        runs, covariates = Runs(self.inputs), self._read("covariates", read_covariates)
        table = runs.table if covariates is None else match_covariates(runs.table, covariates)
        return (
            from_inputs(SingleCase, self.inputs)
            .compute(runs.arrays, table, n_threads=self.inputs.num_threads)
            ._asdict()
        )
