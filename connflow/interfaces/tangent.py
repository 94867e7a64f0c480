"""The tangent space."""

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
from connflow.io.arrays import load_array
from connflow.methods.tangent import Tangent


@parameters_of(Tangent)
class _FitTangentInputSpec(CohortInputSpec):
    reference = input_file("The reference of an earlier fit, to apply instead of learning one.")


class _FitTangentOutputSpec(OutputSpec):
    reference = output_file("The Riemannian mean, regions x regions.")
    matrices = traits.List(output_file(), desc="Each run's residual.")


class FitTangent(Interface):
    """The group's Riemannian mean, and each run's residual from it."""

    input_spec = _FitTangentInputSpec
    output_spec = _FitTangentOutputSpec

    def _compute(self, folder: Path) -> Results:
        saved = self._read("reference", load_array)
        return Runs(self.inputs).fit(from_inputs(Tangent, self.inputs).compute, "reference", reference=saved)
