"""init_connflow_wf at the end of a chain of niworkflows interfaces, as in fMRIPrep: python fmriprep_host.py FOLDER"""

import os
import sys
from pathlib import Path

os.environ["NIPYPE_NO_ET"] = "1"  # the host's own nodes would make Nipype's version check

from nipype import IdentityInterface, Node
from nipype.interfaces.utility import Select
from niworkflows.engine.workflows import LiterateWorkflow
from niworkflows.interfaces.bids import DerivativesDataSink, ReadSidecarJSON
from niworkflows.interfaces.header import ValidateImage
from niworkflows.interfaces.nibabel import Binarize

from connflow.interfaces import ExportTable
from connflow.io import load_array
from connflow.methods import Connectivity, Denoising
from connflow.workflows import init_connflow_wf

folder = Path(sys.argv[1]).absolute()
person = folder / "sub-01"

source = Node(IdentityInterface(fields=["bold", "mask", "confounds", "wm", "csf"]), name="source")
source.inputs.bold = str(next(person.glob("func/*_desc-preproc_bold.nii.gz")))
source.inputs.mask = str(next(person.glob("func/*_desc-brain_mask.nii.gz")))
source.inputs.confounds = str(next(person.glob("func/*_desc-confounds_timeseries.tsv")))
source.inputs.wm = str(next(person.glob("anat/*_label-WM_probseg.nii.gz")))
source.inputs.csf = str(next(person.glob("anat/*_label-CSF_probseg.nii.gz")))

validate = Node(ValidateImage(), name="validate")
binarize = Node(Binarize(thresh_low=0.5), name="binarize")
sidecar = Node(ReadSidecarJSON(bids_dir=folder, bids_validate=False, fields=["RepetitionTime"]), name="sidecar")

connflow = init_connflow_wf(
    list(folder.glob("atlas/*.nii.gz")),
    space="MNI152NLin2009cAsym",
    denoising=Denoising(strategy="acompcor", compcor_source="image"),
    analyses={"pearson": Connectivity(), "partial": Connectivity(kind="partial_correlation")},
)

first_atlas, export = Node(Select(index=0), name="first_atlas"), Node(ExportTable(), name="export")
# This sink drops atlas- from the names of time series, so desc- has to tell atlases apart.
sink = DerivativesDataSink(
    base_directory=Path.cwd(), out_path_base="host", desc="Demo", suffix="timeseries", extension=".tsv"
)
sink = Node(sink, name="sink")

host = LiterateWorkflow(name="host", base_dir=str(Path.cwd() / "work"))
host.__desc__ = "The host validated each series and binarised its mask. "
host.connect(
    [
        (source, validate, [("bold", "in_file")]),
        (source, binarize, [("mask", "in_file")]),
        (source, sidecar, [("bold", "in_file")]),
        (
            source,
            connflow,
            [("confounds", "inputnode.confounds"), ("wm", "inputnode.wm_mask"), ("csf", "inputnode.csf_mask")],
        ),
        (validate, connflow, [("out_file", "inputnode.bold")]),
        (binarize, connflow, [("out_mask", "inputnode.mask")]),
        (sidecar, connflow, [("RepetitionTime", "inputnode.repetition_time")]),
        (connflow, first_atlas, [("outputnode.timeseries", "inlist")]),
        (first_atlas, export, [("out", "result")]),
        (export, sink, [("table", "in_file"), ("metadata", "meta_dict")]),
        (source, sink, [("bold", "source_file")]),
    ]
)
nodes = {node.name: node for node in host.run()}

print(host.visit_desc())
print("Signals:", nodes["sink"].result.outputs.out_file, load_array(nodes["sink"].result.outputs.out_file).values.shape)
print("{} x {}".format(*load_array(nodes["partial_list"].result.outputs.out[0]).values.shape))
