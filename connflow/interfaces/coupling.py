"""Time-varying connectivity without a sliding window."""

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
from connflow.io.arrays import load_array
from connflow.methods.dynamics.change_points import ChangePoints
from connflow.methods.dynamics.coherence import WaveletCoherence
from connflow.methods.dynamics.dcc import DCC


class _SignalsInputSpec(InputSpec):
    timeseries = input_file("Denoised regional or component signals: .npz, .npy or a table.", mandatory=True)
    repetition_time = traits.Float(desc="In seconds, if the file does not know it.")


class _OnSignals(Interface):
    method: Any

    def _compute(self, folder: Path) -> Results:
        method, signals = from_inputs(self.method, self.inputs), load_array(self.inputs.timeseries)
        return method.compute(signals, repetition_time=self._value("repetition_time"))._asdict()


@parameters_of(DCC)
class _FitDCCInputSpec(_SignalsInputSpec):
    pass


class _FitDCCOutputSpec(OutputSpec):
    variability = output_file("Regions x regions: the standard deviation of Fisher z over time.")
    windows = output_file("Windows x edges: Fisher z.")
    weights = output_file("(a, b) x regions x regions.")
    garch = output_file("Regions x (omega, alpha, beta).")


class FitDCC(_OnSignals):
    """Dynamic conditional correlation of each pair of one run's signals."""

    method = DCC
    input_spec = _FitDCCInputSpec
    output_spec = _FitDCCOutputSpec


@parameters_of(WaveletCoherence)
class _MeasureCoherenceInputSpec(_SignalsInputSpec):
    pass


class _MeasureCoherenceOutputSpec(OutputSpec):
    coherence = output_file("Regions x regions: the mean over time and the band.")
    phase = output_file("Regions x regions: the mean phase in radians, positive if the row leads.")
    shares = output_file("(in_phase, anti_phase, leading, lagging) x regions x regions: shares of time.")
    windows = output_file("Windows x edges: the mean over the band.")


class MeasureCoherence(_OnSignals):
    """Wavelet coherence and phase of each pair of one run's signals."""

    method = WaveletCoherence
    input_spec = _MeasureCoherenceInputSpec
    output_spec = _MeasureCoherenceOutputSpec


@parameters_of(ChangePoints)
class _FindChangePointsInputSpec(_SignalsInputSpec):
    pass


class _FindChangePointsOutputSpec(OutputSpec):
    measures = output_file("changes_per_minute; and change_z, if duration is set.")
    segments = output_file("Segments x (onset, duration, n_volumes, p).")
    matrices = output_file("Segments x regions x regions.")


class FindChangePoints(_OnSignals):
    """The times at which one run's connectivity changes, and the connectivity between them."""

    method = ChangePoints
    input_spec = _FindChangePointsInputSpec
    output_spec = _FindChangePointsOutputSpec
