"""Keeping Nipype from calling home, without changing the settings of a host pipeline."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def no_telemetry() -> Iterator[None]:
    """Nipype asks a server for its latest version on import and when an interface is made, unless this is set."""
    if "NIPYPE_NO_ET" in os.environ:
        yield
        return
    os.environ["NIPYPE_NO_ET"] = "1"
    try:
        yield
    finally:
        del os.environ["NIPYPE_NO_ET"]
