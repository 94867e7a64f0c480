"""Held-out likelihood of the estimators."""

from pathlib import Path

from connflow.interfaces.base import Interface, OutputSpec, Results, from_inputs, output_file, parameters_of
from connflow.interfaces.cohort import CohortInputSpec, Runs
from connflow.methods.estimator_comparison import EstimatorComparison


@parameters_of(EstimatorComparison)
class _CompareEstimatorsInputSpec(CohortInputSpec):
    pass


class _CompareEstimatorsOutputSpec(OutputSpec):
    results = output_file("A row per estimator, best first.")
    likelihoods = output_file("Participants x estimators.")


class CompareEstimators(Interface):
    """Rank the estimators by the likelihood of volumes that they have not seen."""

    input_spec = _CompareEstimatorsInputSpec
    output_spec = _CompareEstimatorsOutputSpec

    def _compute(self, folder: Path) -> Results:
        runs = Runs(self.inputs)
        return from_inputs(EstimatorComparison, self.inputs).compute(runs.arrays, **runs.options)._asdict()
