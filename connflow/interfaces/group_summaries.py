"""Group means and QC-FC."""

from pathlib import Path

from connflow.interfaces.base import Interface, OutputSpec, Results, from_inputs, output_file, parameters_of, traits
from connflow.interfaces.features import GroupInputSpec, load_group
from connflow.methods.group_summaries import QCFC, GroupMean, GroupMeasures


@parameters_of(GroupMean)
class _AverageMatricesInputSpec(GroupInputSpec):
    pass


class _AverageMatricesOutputSpec(OutputSpec):
    means = traits.List(output_file(), desc="Everybody's mean matrix, then each group's.")


class AverageMatrices(Interface):
    """Mean matrices, counting each participant once."""

    input_spec = _AverageMatricesInputSpec
    output_spec = _AverageMatricesOutputSpec

    def _compute(self, folder: Path) -> Results:
        return {"means": from_inputs(GroupMean, self.inputs).compute(*load_group(self.inputs))}


@parameters_of(GroupMeasures)
class _SummariseMeasuresInputSpec(GroupInputSpec):
    pass


class _SummariseMeasuresOutputSpec(OutputSpec):
    table = output_file("Runs x measures.")
    summary = output_file("Each measure's n, mean and SD in each group.")


class SummariseMeasures(Interface):
    """Per-run measures by group, counting each participant once."""

    input_spec = _SummariseMeasuresInputSpec
    output_spec = _SummariseMeasuresOutputSpec

    def _compute(self, folder: Path) -> Results:
        table, summary = from_inputs(GroupMeasures, self.inputs).compute(*load_group(self.inputs))
        return {"table": table, "summary": summary}


@parameters_of(QCFC)
class _MeasureQCFCInputSpec(GroupInputSpec):
    pass


class _MeasureQCFCOutputSpec(OutputSpec):
    qc_fc = output_file("Edges x (n, r, p, distance).")


class MeasureQCFC(Interface):
    """Each edge's correlation with head motion across participants."""

    input_spec = _MeasureQCFCInputSpec
    output_spec = _MeasureQCFCOutputSpec

    def _compute(self, folder: Path) -> Results:
        return {"qc_fc": from_inputs(QCFC, self.inputs).compute(*load_group(self.inputs))}
