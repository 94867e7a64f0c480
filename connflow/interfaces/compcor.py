"""CompCor from an image."""

from contextlib import closing
from pathlib import Path

from connflow.errors import InputError
from connflow.interfaces.base import Interface, OutputSpec, Results, output_file
from connflow.interfaces.series import SeriesInputSpec, SeriesReader
from connflow.methods.compcor import check_masks


class _ComputeCompCorOutputSpec(OutputSpec):
    compcor = output_file("Components, mean tissue signals and cosines, under fMRIPrep's column names.")


class ComputeCompCor(Interface):
    """Anatomical and temporal CompCor, from one read of a BOLD series."""

    input_spec = SeriesInputSpec
    output_spec = _ComputeCompCorOutputSpec

    def _compute(self, folder: Path) -> Results:
        with closing(SeriesReader(self, folder, compcor=True, whole_mask=False)) as reader:
            table = reader.compcor()
        if table is None or not table.metadata["Components"]:
            raise InputError("There is nothing to compute: give wm_mask or csf_mask, or set temporal.")
        check_masks(table)
        return {"compcor": table}
