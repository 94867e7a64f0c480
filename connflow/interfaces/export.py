"""A result as a table, for a host pipeline's own sinks."""

from pathlib import Path

import numpy as np

from connflow.errors import InputError
from connflow.interfaces.base import InputSpec, Interface, OutputSpec, Results, input_file, output_file, traits
from connflow.io.arrays import load_array, save_array
from connflow.io.files import beside, read_json
from connflow.labeled import LabeledArray


class _ExportTableInputSpec(InputSpec):
    result = input_file("From any connflow interface: a vector, a matrix or a table.", mandatory=True)


class _ExportTableOutputSpec(OutputSpec):
    table = output_file("The TSV. For an excluded run it holds n/a, and the metadata hold the reason.")
    sidecar = output_file("Its JSON file.")
    metadata = traits.Any(desc="The content of that, as DerivativesDataSink's meta_dict takes it.")


class ExportTable(Interface):
    """Write a result as TSV and JSON, in the layout that the command publishes."""

    input_spec = _ExportTableInputSpec
    output_spec = _ExportTableOutputSpec

    def _compute(self, folder: Path) -> Results:
        array = load_array(self.inputs.result, allow_excluded=True)
        if "Excluded" in array.metadata:
            array = LabeledArray(np.full(1, np.nan), array.axes, {}, array.metadata)
        if array.values.ndim > 2:
            raise InputError(f"{self.inputs.result} has {array.values.ndim} axes, too many for a table; keep the .npz.")
        table = save_array(array, folder / "table.tsv")
        sidecar = beside(table, ".json")
        self._results = {"table": str(table), "sidecar": str(sidecar), "metadata": read_json(sidecar)}
        return {}
