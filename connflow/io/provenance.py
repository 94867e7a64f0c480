"""What a sidecar says of a result's origin: sources by BIDS URI, parameters, seed and software."""

import os
import platform
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from connflow import __version__
from connflow.io.named_atlases import templateflow_home

#: How a source's URI starts, by where it lies.
OUTPUT, INPUT, TEMPLATEFLOW = "bids::", "bids:input:", "bids:templateflow:"
#: The libraries that have a hand in a number.
_LIBRARIES = ("formulaic", "nibabel", "nilearn", "nipype", "numba", "numpy", "pandas", "scikit-learn", "scipy")


@cache
def software_versions() -> dict[str, str]:
    return {"connflow": __version__, "python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}


def main_sources(uris: Iterable[str]) -> list[str]:
    """Without the sidecars of connflow's own results."""
    return [uri for uri in uris if not (uri.startswith(OUTPUT) and uri.endswith(".json"))]


def origin(parameters: Mapping[str, Any], sources: Mapping[str, str]) -> dict[str, Any]:
    """The keys that every published sidecar has. `sources` maps URIs to checksums."""
    return {
        "Parameters": dict(parameters),
        "RandomSeed": parameters.get("random_state"),
        "Sources": main_sources(sources),
        "SourceChecksums": dict(sources),
        "GeneratedBy": [{"Name": "connflow", "Version": __version__}],
        "SoftwareVersions": software_versions(),
    }


def input_uri(path: Path, root: Path) -> str:
    """The name of a file that the user supplied, relative to the input folder."""
    for prefix, folder in ((TEMPLATEFLOW, templateflow_home()), (INPUT, root)):
        if path.is_relative_to(folder) and ".." not in (inside := path.relative_to(folder)).parts:
            return f"{prefix}{inside}"
    # Behind a link, .. does not lead where the names suggest.
    return INPUT + os.path.relpath(path.parent.resolve() / path.name, root.resolve())


def locations(uri: str, output: Path, inputs: Iterable[Path]) -> list[Path]:
    """Where a source may lie now, given the places where the input folder has been."""
    for prefix, folders in ((OUTPUT, [output]), (INPUT, inputs), (TEMPLATEFLOW, [templateflow_home()])):
        if uri.startswith(prefix):
            return [Path(os.path.normpath(folder / uri.removeprefix(prefix))) for folder in folders]
    return []
