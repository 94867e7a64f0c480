"""Compiling loops with numba, once. Import this only where a kernel is about to run: numba loads slowly."""

import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compiled at its first call and cached on disk. It releases the GIL, and must not rely on NaN or infinity."""
    options: dict[str, Any] = {"fastmath": True, "nogil": True, "error_model": "numpy"}
    config: Any = numba.config
    # numba tries NUMBA_CACHE_DIR, the package and the home folder. In a container, all may be read-only.
    with suppress(RuntimeError):
        return cast("F", numba.njit(cache=True, **options)(function))
    chosen = config.CACHE_DIR
    try:
        config.CACHE_DIR = str(_private_folder())
        return cast("F", numba.njit(cache=True, **options)(function))
    except (RuntimeError, OSError):
        return cast("F", numba.njit(**options)(function))
    finally:
        config.CACHE_DIR = chosen


def _private_folder() -> Path:
    """A cache holds code that gets run, so nobody else may be able to write to it."""
    folder = Path(tempfile.gettempdir(), f"connflow-kernels-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise PermissionError(folder)
    return folder
