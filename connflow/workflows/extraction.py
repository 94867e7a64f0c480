"""Regional signals from an image."""

from collections.abc import Sequence
from typing import Any

from connflow.interfaces.extraction import ExtractSignals
from connflow.interfaces.series import CENSORING
from connflow.io.atlases import Atlas
from connflow.methods.compcor import CompCor
from connflow.methods.denoising import Denoising
from connflow.methods.extraction import DEFAULT_RADIUS, Extraction
from connflow.workflows.compcor import SERIES_INPUTS, describe_compcor
from connflow.workflows.engine import Step, wrap


def describe_extraction(method: Extraction, atlas: Atlas) -> str:
    named = atlas.name + (f" [@{atlas.citation}]" if atlas.citation else "")
    radius = f"{method.radius:g} mm" if method.radius else f"as published, or else {DEFAULT_RADIUS:g} mm"
    how = {
        "labels": f"averaged within each parcel of the atlas {named}, resampled to the BOLD grid by nearest neighbour",
        "maps": f"estimated by least squares for the maps of the atlas {named}, interpolated linearly to the BOLD grid",
        "spheres": f"averaged within spheres (radius {radius}) around the coordinates of {named}",
    }[atlas.kind]
    return f"Regional signals were {how}. Regions less than {100 * method.min_coverage:g}% covered were set to missing."


def init_extraction_wf(
    method: Extraction,
    atlases: Sequence[Atlas],
    *,
    compcor: CompCor | None = None,
    denoising: Denoising | None = None,
    checksum: bool = False,
    mem_gb: float = 0.4,
    name: str = "extraction_wf",
) -> Any:
    """Raw signals of every atlas, and `compcor` if given, from one read of the series.

    `denoising` says which volumes CompCor leaves out.

    Inputs
    ------
    bold
        The series.
    mask, space
        Optional: its brain mask, and the name of its template.
    wm_mask, csf_mask, confounds, repetition_time
        For CompCor, as in `init_compcor_wf`.

    Outputs
    -------
    timeseries, coverage, overlay
        Lists with one file per atlas.
    compcor
        Components, if asked for.
    checksum
        The SHA-256 of the series' file, if asked for.
    """
    settings = method.settings()
    prose = [describe_extraction(method, atlas) for atlas in atlases]
    if compcor:
        denoising = denoising or Denoising()
        censoring = {key: getattr(denoising, key) for key in CENSORING}
        if denoising.motion_limit != Denoising().motion_limit:
            censoring["fd_thresh"] = denoising.motion_limit
        settings |= compcor.settings() | censoring | {"compcor": True}
        prose.append(describe_compcor(compcor))
    extract = Step(ExtractSignals(atlases=list(atlases), checksum=checksum, **settings), name="extract", mem_gb=mem_gb)
    outputs = ["timeseries", "coverage", "overlay", "compcor", "checksum"]
    return wrap(name, extract, [*SERIES_INPUTS, "space"], outputs, " ".join(prose))
