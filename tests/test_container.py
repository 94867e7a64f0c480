"""`container/try` builds the image and runs it. This only keeps its pins in step with the project."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]


def test_every_dependency_is_pinned_to_a_version_that_the_project_allows():
    pins = dict(line.split("==") for line in (ROOT / "container" / "requirements.txt").read_text().splitlines())
    pins = {canonicalize_name(name): version for name, version in pins.items()}
    for need in map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]):
        assert pins.get(canonicalize_name(need.name), "0") in need.specifier, f"{need}: run `make pins`"
