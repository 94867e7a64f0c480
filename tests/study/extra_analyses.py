"""Analyses that exist only to prove that levels can alternate, written as a contributor would write them."""

import os
import signal
import time
from pathlib import Path

import numpy as np

from connflow.errors import Excluded
from connflow.interfaces.base import (
    InputSpec,
    Interface,
    OutputSpec,
    from_inputs,
    input_file,
    input_files,
    output_file,
    parameters_of,
    traits,
)
from connflow.io.arrays import load_array
from connflow.labeled import LabeledArray
from connflow.parameters import Method
from connflow.workflows.analysis import Analysis, Need, Output
from connflow.workflows.engine import Step, wrap


class Deviation(Method):
    """How far each region's edges are from the group's."""

    power: float = 2.0
    """The exponent of each difference."""
    largest: float = 99.0
    """Exclude a run that is further than this from the group."""

    def compute(self, matrix, reference):
        values = np.mean(np.abs(matrix.values - reference.values) ** self.power, axis=0)
        if values.max() > self.largest:
            raise Excluded("It is too far from the group.")
        return LabeledArray(values, ("region",), matrix.labels)


class _Values(OutputSpec):
    values = output_file()


@parameters_of(Deviation)
class _DeviationInputs(InputSpec):
    matrix = input_file(mandatory=True)
    reference = input_file(mandatory=True)


class MeasureDeviation(Interface):
    input_spec, output_spec = _DeviationInputs, _Values

    def _compute(self, folder):
        arrays = map(load_array, (self.inputs.matrix, self.inputs.reference))
        return {"values": from_inputs(Deviation, self.inputs).compute(*arrays)}


def init_deviation_wf(method, *, name):
    step = Step(MeasureDeviation(**method.settings()), name="measure")
    return wrap(name, step, ["matrix", "reference"], ["values"], "Runs were compared with the group mean.")


class Total(Method):
    """The sum of a participant's matrices."""


class _TotalInputs(InputSpec):
    matrices = input_files("One per run.")


class AddMatrices(Interface):
    input_spec, output_spec = _TotalInputs, _Values

    def _compute(self, folder):
        arrays = [load_array(path) for path in self.inputs.matrices]
        return {"values": LabeledArray(sum(array.values for array in arrays), arrays[0].axes, arrays[0].labels)}


def init_total_wf(method, *, name):
    return wrap(name, Step(AddMatrices(), name="add"), ["matrices"], ["values"], "Matrices were summed.")


ANALYSES = {
    "deviation": Analysis(
        Deviation,
        init_deviation_wf,
        "run",
        (Need("matrix", ("matrix",)), Need("reference", ("mean",), key="reference")),
        (Output("values", "deviation", "deviation.tsv"),),
    ),
    "total": Analysis(
        Total,
        init_total_wf,
        "participant",
        (Need("matrices", ("matrix",)),),
        (Output("values", "total", "relmat.tsv"),),
    ),
}


class _ActInputs(InputSpec):
    act = traits.Any()
    after = traits.Any()
    log = traits.Str(hash_files=False)


class _ActOutputs(OutputSpec):
    value = traits.Any()


class Act(Interface):
    """Misbehaves to order, for the tests of the plugin."""

    input_spec, output_spec = _ActInputs, _ActOutputs

    def _compute(self, folder):
        start = time.time()
        if self.inputs.act == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.inputs.act == "raise":
            raise KeyError("a bug")
        if self.inputs.act == "hang":
            Path(self.inputs.log).write_text(str(os.getpid()))
        time.sleep({"wait": 1, "hang": 60}.get(self.inputs.act, 0))
        self._results["value"] = [start, time.time(), np.random.random()]  # noqa: NPY002
        return {}
