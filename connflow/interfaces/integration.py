"""Integration within and between networks."""

from pathlib import Path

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
from connflow.io.arrays import load_array
from connflow.methods.integration import Integration


@parameters_of(Integration)
class _MeasureIntegrationInputSpec(InputSpec):
    timeseries = input_file('Denoised signals; or a matrix, with estimator = "precomputed".', mandatory=True)
    networks = traits.List(
        traits.Str, hash_files=False, desc="Each region's network, for a file that connflow did not write."
    )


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
