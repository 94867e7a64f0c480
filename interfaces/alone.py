"""From one BOLD series to a matrix, one interface at a time: python alone.py FOLDER"""

import sys
from pathlib import Path

from connflow.interfaces import Denoise, EstimateConnectivity, ExtractSignals
from connflow.io import load_array

folder = Path(sys.argv[1])
func = folder / "sub-01" / "func"

raw = ExtractSignals(
    bold=next(func.glob("*_desc-preproc_bold.nii.gz")),
    mask=next(func.glob("*_desc-brain_mask.nii.gz")),
    atlases=list(folder.glob("atlas/*.nii.gz")),
).run()
denoised = Denoise(
    timeseries=raw.outputs.timeseries[0],
    confounds=next(func.glob("*_desc-confounds_timeseries.tsv")),
    repetition_time=2.0,
    strategy="simple",
).run()
estimate = EstimateConnectivity(timeseries=denoised.outputs.timeseries, kind="partial_correlation").run()

matrix = load_array(estimate.outputs.matrix)
print("{} x {}".format(*matrix.values.shape), matrix.metadata["RelationshipMeasure"])
print(matrix.to_frame().iloc[:3, :3].round(2))
