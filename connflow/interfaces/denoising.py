"""Denoising regional signals."""

from pathlib import Path

import pandas as pd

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
from connflow.io.confounds import read_confounds
from connflow.io.regions import read_regions
from connflow.io.signals import read_signals
from connflow.labeled import LabeledArray
from connflow.methods.denoising import Denoising


@parameters_of(Denoising)
class _DenoiseInputSpec(InputSpec):
    timeseries = input_file("Raw regional signals: from ExtractSignals, or a table or .npy.", mandatory=True)
    repetition_time = traits.Float(mandatory=True, desc="In seconds.")
    confounds = input_file("Confounds table with fMRIPrep's column names; its sidecar is read too.")
    compcor = input_file("Components computed from the image.")
    regions = input_file("Table that describes the columns of supplied signals.")
    earlier_band = traits.Tuple(traits.Any, traits.Any, desc="High-pass and low-pass cut-offs applied before.")


class _DenoiseOutputSpec(OutputSpec):
    timeseries = output_file("Denoised signals; NaN on dropped and censored volumes.")
    design = output_file("The regressors, before filtering; absent if there are none.")
    raw = output_file("The signals as they came in; absent if only their mean was removed.")


class Denoise(Interface):
    """Censor, filter and regress. For an excluded run the output holds the reason, and loading it raises that."""

    input_spec = _DenoiseInputSpec
    output_spec = _DenoiseOutputSpec

    def _compute(self, folder: Path) -> Results:
        path, confounds = Path(self.inputs.timeseries), self._read("confounds", read_confounds)
        if path.suffix == ".npz":
            raw = load_array(path)
        else:
            n_volumes = None if confounds is None else len(confounds.values)
            raw = read_signals(path, self._read("regions", read_regions), n_volumes)
        denoised, denoiser = from_inputs(Denoising, self.inputs).denoise(
            raw,
            self.inputs.repetition_time,
            confounds,
            self._read("compcor", load_array),
            self._value("earlier_band", (None, None)),
        )
        if "Excluded" in denoised.metadata:
            return self._left_out(denoised)
        names = {"confound": pd.Index(list(denoiser.regressors))}
        changed = denoiser.regressors or any(denoiser.band) or denoiser.detrend or "Coverage" in raw.metadata
        return {
            "timeseries": denoised,
            "design": LabeledArray(denoiser.design, ("volume", "confound"), names) if denoiser.regressors else None,
            "raw": raw if changed else None,
        }
