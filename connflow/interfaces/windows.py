"""Sliding windows."""

from pathlib import Path

import numpy as np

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
from connflow.methods.dynamics.series import variability
from connflow.methods.dynamics.windows import SlidingWindow


@parameters_of(SlidingWindow)
class _EstimateWindowsInputSpec(InputSpec):
    timeseries = input_file("Denoised regional signals: .npz, .npy or a table.", mandatory=True)
    design = input_file("The confounds that were regressed out of them, so that filtering brings none back.")
    repetition_time = traits.Float(desc="In seconds; signals from Denoise know their own.")


class _EstimateWindowsOutputSpec(OutputSpec):
    variability = output_file("Regions x regions: each edge's standard deviation over time.")
    windows = output_file("Windows x edges of Fisher z.")


class EstimateWindows(Interface):
    """Filter one run's signals, and correlate them in sliding windows."""

    input_spec = _EstimateWindowsInputSpec
    output_spec = _EstimateWindowsOutputSpec

    def _compute(self, folder: Path) -> Results:
        method, signals = from_inputs(SlidingWindow, self.inputs), load_array(self.inputs.timeseries)
        cleaned = method.clean(
            signals, repetition_time=self._value("repetition_time"), design=self._read("design", load_array)
        )
        windows = method.compute(cleaned, dtype=np.float32)
        return {"variability": variability(windows), "windows": windows}
