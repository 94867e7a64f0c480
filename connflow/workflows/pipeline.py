"""One run, from a host's preprocessed series to its connectomes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from connflow.errors import InputError
from connflow.io.atlases import Atlas
from connflow.io.fmriprep import DEFAULT_SPACE
from connflow.io.named_atlases import DEFAULT_ATLAS, known_name, named_atlas
from connflow.methods.compcor import CompCor
from connflow.methods.connectivity import Connectivity
from connflow.methods.denoising import Denoising
from connflow.methods.extraction import Extraction
from connflow.parameters import Method
from connflow.workflows.analysis import Analysis
from connflow.workflows.catalog import CATALOG
from connflow.workflows.compcor import SERIES_INPUTS, describe_compcor
from connflow.workflows.denoising import init_denoising_wf
from connflow.workflows.engine import Workflow, gathering, item, ports
from connflow.workflows.extraction import describe_extraction, init_extraction_wf

_OWN_OUTPUTS = ("timeseries", "coverage")


def init_connflow_wf(
    atlases: Sequence[Atlas | Path | str] = (DEFAULT_ATLAS,),
    *,
    space: str | None = None,
    extraction: Extraction | None = None,
    denoising: Denoising | None = None,
    compcor: CompCor | None = None,
    analyses: Mapping[str, Method] | None = None,
    mem_gb: float = 0.4,
    name: str = "connflow_wf",
) -> Any:
    """Regional signals, denoising and `analyses` for one run, with the defaults of the command.

    `atlases` are names, paths or `Atlas` objects. `space` is the series' template: atlases in another are refused, and
    named ones are fetched in it (by default in MNI152NLin2009cAsym). `analyses` are methods that need one run only,
    by the names of their outputs; by default ``{"matrix": Connectivity()}``.

    Inputs
    ------
    bold, repetition_time
        The preprocessed series, and its repetition time in seconds.
    mask, confounds
        Its brain mask, and fMRIPrep's confounds table.
    wm_mask, csf_mask
        Optional: tissue probability maps in the series' space, for CompCor components that the table lacks.

    Outputs
    -------
    timeseries, coverage, and one for each analysis
        Lists with a file for each atlas: denoised signals, the covered share of each region, and the results.
        An analysis's further results are named after it, as ``NAME_windows``.
    """
    extraction, denoising, compcor = extraction or Extraction(), denoising or Denoising(), compcor or CompCor()
    for given, kind in ((extraction, Extraction), (denoising, Denoising), (compcor, CompCor)):
        if not isinstance(given, kind):
            raise InputError(f"{kind.__name__.lower()}: got {given!r} but needs a connflow.methods.{kind.__name__}.")
    analyses = {"matrix": Connectivity()} if analyses is None else analyses
    entries = {key: _entry(key, method) for key, method in analyses.items()}
    found = [_atlas(atlas, space) for atlas in ([atlases] if isinstance(atlases, Atlas | Path | str) else atlases)]
    if not found:
        raise InputError("atlases: give at least one.")
    from_image = denoising.uses_compcor and denoising.compcor_source != "table"

    workflow = Workflow(name=name)
    results = {
        key: {f"{key}_{output.field}" if at else key: output.field for at, output in enumerate(entry.gives)}
        for key, entry in entries.items()
    }
    fields = [field for own in results.values() for field in own]
    if repeated := [field for field in fields if fields.count(field) > 1]:
        raise InputError(f"analyses: '{repeated[0]}' is also a further output of another analysis; rename it.")
    inputnode, outputnode = ports("inputnode", SERIES_INPUTS), ports("outputnode", [*_OWN_OUTPUTS, *fields])
    extract = init_extraction_wf(
        extraction, found, compcor=compcor if from_image else None, denoising=denoising, mem_gb=mem_gb
    )
    prose = [describe_extraction(extraction, atlas) for atlas in found]
    prose += [_describe_components(compcor, denoising)] * from_image
    extract.__desc__ = " ".join(prose) + " "
    if space:
        extract.inputs.inputnode.space = space
    lists = {field: gathering(f"{field}_list", len(found)) for field in ("timeseries", *fields)}
    links: list[tuple[Any, Any, list[Any]]] = [
        (inputnode, extract, [(field, f"inputnode.{field}") for field in SERIES_INPUTS]),
        (extract, outputnode, [("outputnode.coverage", "coverage")]),
        *((node, outputnode, [("out", field)]) for field, node in lists.items()),
    ]
    for place in range(len(found)):
        denoise, slot = init_denoising_wf(denoising, name=f"denoising{place}_wf"), f"in{place + 1}"
        links += [
            (inputnode, denoise, [(field, f"inputnode.{field}") for field in ("confounds", "repetition_time")]),
            (extract, denoise, [(("outputnode.timeseries", item, place), "inputnode.timeseries")]),
            (extract, denoise, [("outputnode.compcor", "inputnode.compcor")]),
            (denoise, lists["timeseries"], [("outputnode.timeseries", slot)]),
        ]
        for key, entry in entries.items():
            analyse = entry.builder(analyses[key].reading(None), name=f"{key}_{place}_wf")
            links += [
                (denoise, analyse, [("outputnode.timeseries", f"inputnode.{entry.needs[0].field}")]),
                *((denoise, analyse, [(f"outputnode.{field}", f"inputnode.{field}")]) for field in entry.needs[0].also),
                *((analyse, lists[name], [(f"outputnode.{field}", slot)]) for name, field in results[key].items()),
            ]
    workflow.connect(links)
    return workflow


def _atlas(atlas: Atlas | Path | str, space: str | None) -> Atlas:
    if isinstance(atlas, str) and (name := known_name(atlas)):
        return named_atlas(name, space or DEFAULT_SPACE, folder=user_cache_path("connflow"), download=True)
    atlas = atlas if isinstance(atlas, Atlas) else Atlas.at(atlas)
    if not atlas.path.is_file():
        raise InputError(f"atlases: {atlas.path} is neither a file nor the name of an atlas.")
    atlas.check_space(space)
    return atlas


def _entry(key: str, method: Method) -> Analysis:
    if not key.isidentifier() or key in _OWN_OUTPUTS:
        raise InputError(f"analyses: '{key}' cannot name an output; use letters, digits and _, but not {_OWN_OUTPUTS}.")
    for entry in (entry.given(method.settings()) for entry in CATALOG.values() if type(method) is entry.method):
        if entry.level == "run" and [need.kinds[:1] for need in entry.needs] == [("timeseries",)]:
            return entry
    raise InputError(
        f"analyses: {method!r} needs more than one run's signals; connect its own workflow after this one."
    )


def _describe_components(compcor: CompCor, denoising: Denoising) -> str:
    """Which source the components have is known only when the table is there."""
    computed = describe_compcor(compcor, denoising)
    return computed if denoising.compcor_source == "image" else f"Unless the confounds table had them, {computed}"
