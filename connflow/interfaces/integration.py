"""Integration within and between networks."""

from pathlib import Path
from typing import Any

from connflow.interfaces.base import (
    InputSpec,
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
from connflow.methods.integration import Integration


def _networks() -> Any:
    return traits.List(traits.Str, hash_files=False, desc="Each column's network, if the file does not know them.")


@parameters_of(Integration)
class _MeasureIntegrationInputSpec(InputSpec):
    timeseries = input_file('Denoised signals; or a matrix, with estimator = "precomputed".', mandatory=True)
    networks = _networks()


class _MeasureIntegrationOutputSpec(OutputSpec):
    matrix = output_file("Networks x networks: integration on the diagonal, mutual information elsewhere.")
    networks = output_file("Networks x (n_regions, entropy, integration).")


class MeasureIntegration(Interface):
    """Gaussian entropy within one run's networks, and mutual information between them."""

    input_spec = _MeasureIntegrationInputSpec
    output_spec = _MeasureIntegrationOutputSpec

    def _compute(self, folder: Path) -> Results:
        data = load_array(self.inputs.timeseries)
        return from_inputs(Integration, self.inputs).compute(data, networks=self._value("networks"))._asdict()


@parameters_of(Integration)
class _MeasureCohortIntegrationInputSpec(CohortInputSpec):
    networks = _networks()


class _MeasureCohortIntegrationOutputSpec(OutputSpec):
    means = output_file("Networks x (n_regions, entropy, integration), averaged over people.")
    matrices = traits.List(output_file(), desc="Networks x networks, for each run.")
    networks = traits.List(output_file(), desc="Like the means, for each run.")


class MeasureCohortIntegration(Interface):
    """Integration and mutual information of all runs, on the same regions and equal numbers of volumes."""

    input_spec = _MeasureCohortIntegrationInputSpec
    output_spec = _MeasureCohortIntegrationOutputSpec

    def _compute(self, folder: Path) -> Results:
        method = from_inputs(Integration, self.inputs)
        return Runs(self.inputs).fit(method.compute_cohort, "means", networks=self._value("networks"))
