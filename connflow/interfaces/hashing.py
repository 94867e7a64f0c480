"""What goes into a node's cache key. Nipype's own key misses code, sidecars and small differences in floats."""

import dataclasses
import hashlib
import inspect
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import connflow
from connflow.io.atlases import label_tables
from connflow.io.files import SMALL_FILE, beside, fingerprint
from connflow.io.provenance import software_versions

_PACKAGE = Path(connflow.__file__).parent


@cache
def package_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(_PACKAGE.rglob("*")):
        if path.suffix in (".py", ".html", ".bib"):
            digest.update(path.read_bytes())
    return digest.hexdigest()


@cache
def code_digest(spec: type) -> str:
    """Of connflow's source, of the module that defines an input spec elsewhere, and of the libraries' versions.

    Without the last, a sidecar could name versions that did not compute its result.
    """
    source = getattr(inspect.getmodule(spec), "__file__", None)
    own = fingerprint(Path(source)) if source and Path(source).is_file() else ""
    state = f"{package_digest()} {spec.__qualname__} {own} {software_versions()}"
    return hashlib.sha256(state.encode()).hexdigest()[:32]


def describe(value: Any, *, files: bool) -> Any:
    """`value` as JSON-like data, with each absolute path of a file standing for its content."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, Mapping):
        return [[str(key), describe(item, files=files)] for key, item in sorted(value.items())]
    if isinstance(value, list | tuple):
        return [describe(item, files=files) for item in value]
    if files and isinstance(value, str | Path) and str(value).startswith("/") and Path(value).is_file():
        return [_describe_file(path) for path in _with_companions(Path(value))]
    return repr(value.tolist() if hasattr(value, "tolist") else value)


def _with_companions(path: Path) -> list[Path]:
    """Readers find these by themselves: a table's sidecar, and an atlas image's table."""
    if path.suffix in (".npz", ".npy", ".json"):
        return [path]
    companions = label_tables(path) if path.suffix in (".nii", ".gz") else [beside(path, ".json")]
    return [path, *filter(Path.is_file, companions)]


def _describe_file(path: Path) -> str:
    status = path.stat()
    # A large file is only sampled, so its time of change has to vouch for the rest.
    return fingerprint(path) + (f" {status.st_mtime_ns}" if status.st_size > SMALL_FILE else "")
