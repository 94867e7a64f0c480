"""CompCor from an image."""

from typing import Any

from connflow.interfaces.compcor import ComputeCompCor
from connflow.methods.compcor import CompCor
from connflow.methods.denoising import Denoising
from connflow.workflows.engine import Step, wrap

SERIES_INPUTS = ("bold", "mask", "wm_mask", "csf_mask", "confounds", "repetition_time")


def describe_compcor(method: CompCor, strategy: Denoising | None = None) -> str:
    """Of the components that `strategy` names, or else of all."""
    named = {mask for mask, _ in strategy.definition.components} if strategy else set()
    sources = []
    if named != {"temporal"}:
        sources.append(f"from voxels with a white-matter or CSF probability of at least {method.tissue_threshold:g}")
    if method.temporal and (not named or "temporal" in named):
        sources.append(f"from the {100 * method.high_variance_share:g}% most variable voxels")
    return (
        f"CompCor components [@behzadi2007] were computed {' and '.join(sources)}, on the kept volumes, after "
        "removing cosine drifts slower than 128 s and scaling each voxel to unit variance."
    )


def init_compcor_wf(method: CompCor, *, name: str = "compcor_wf") -> Any:
    """Noise components of a BOLD series. `init_extraction_wf` can compute them without a second read.

    Inputs
    ------
    bold, repetition_time
        The series, and its repetition time in seconds.
    mask, wm_mask, csf_mask, confounds
        Optional: brain mask, tissue maps, and the table that says which volumes to leave out.

    Outputs
    -------
    compcor
        Components, mean tissue signals and cosines.
    """
    compute = Step(ComputeCompCor(**method.settings()), name="compute", mem_gb=0.4)
    return wrap(name, compute, SERIES_INPUTS, ["compcor"], describe_compcor(method))
