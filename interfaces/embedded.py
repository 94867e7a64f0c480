"""connflow's workflows inside a host that knows nothing of study files: python embedded.py FOLDER"""

import os
import sys
from pathlib import Path

os.environ["NIPYPE_NO_ET"] = "1"  # the host's own nodes would make Nipype's version check

from nipype import IdentityInterface, Node
from nipype.interfaces.utility import Select
from niworkflows.engine.workflows import LiterateWorkflow

from connflow.io import Atlas, load_array
from connflow.methods import Connectivity, Denoising, Extraction
from connflow.workflows import init_connectivity_wf, init_denoising_wf, init_extraction_wf

folder = Path(sys.argv[1]).absolute()
func = folder / "sub-01" / "func"

# Stands for the end of a preprocessing workflow.
preprocessed = Node(IdentityInterface(fields=["bold", "mask", "confounds", "repetition_time"]), name="preprocessed")
preprocessed.inputs.bold = str(next(func.glob("*_desc-preproc_bold.nii.gz")))
preprocessed.inputs.mask = str(next(func.glob("*_desc-brain_mask.nii.gz")))
preprocessed.inputs.confounds = str(next(func.glob("*_desc-confounds_timeseries.tsv")))
preprocessed.inputs.repetition_time = 2.0

extraction = init_extraction_wf(Extraction(), [Atlas.at(next(folder.glob("atlas/*.nii.gz")))])
first_atlas = Node(Select(index=0), name="first_atlas")
denoising = init_denoising_wf(Denoising(strategy="acompcor"))
connectivity = init_connectivity_wf(Connectivity())

host = LiterateWorkflow(name="host", base_dir=str(Path.cwd()))
host.__desc__ = "The series were preprocessed by the host. "
host.connect(
    [
        (preprocessed, extraction, [("bold", "inputnode.bold"), ("mask", "inputnode.mask")]),
        (extraction, first_atlas, [("outputnode.timeseries", "inlist")]),
        (first_atlas, denoising, [("out", "inputnode.timeseries")]),
        (preprocessed, denoising, [(name, f"inputnode.{name}") for name in ("confounds", "repetition_time")]),
        (denoising, connectivity, [("outputnode.timeseries", "inputnode.timeseries")]),
    ]
)
nodes = {node.name: node for node in host.run()}

print(host.visit_desc())
print("{} x {}".format(*load_array(nodes["estimate"].result.outputs.matrix).values.shape))
