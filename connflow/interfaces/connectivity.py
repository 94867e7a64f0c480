"""Connectivity matrices."""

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
)
from connflow.io.arrays import load_array
from connflow.methods.connectivity import Connectivity


@parameters_of(Connectivity)
class _EstimateConnectivityInputSpec(InputSpec):
    timeseries = input_file("Denoised regional signals: .npz, .npy or a table.", mandatory=True)


class _EstimateConnectivityOutputSpec(OutputSpec):
    matrix = output_file("Regions x regions.")


class EstimateConnectivity(Interface):
    """Correlation, partial correlation, covariance or precision of one run's signals."""

    input_spec = _EstimateConnectivityInputSpec
    output_spec = _EstimateConnectivityOutputSpec

    def _compute(self, folder: Path) -> Results:
        return {"matrix": from_inputs(Connectivity, self.inputs).compute(load_array(self.inputs.timeseries))}
