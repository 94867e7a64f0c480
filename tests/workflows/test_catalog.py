import pickle
import re
import tomllib
from pathlib import Path

import pytest
from niworkflows.engine.workflows import LiterateWorkflow

import connflow.interfaces
import connflow.methods
import connflow.workflows
from connflow.reports.citations import bibliography
from connflow.reports.pages import FIGURES
from connflow.study.reference import reference_page
from connflow.study.settings import SECTIONS
from connflow.workflows.catalog import CATALOG
from tests.helpers import save_table, signal_study, write

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", CATALOG)
def test_each_analysis_builds_pickles_and_is_documented(name):
    analysis = CATALOG[name]
    workflow = analysis.builder(analysis.method.from_settings(tomllib.loads(analysis.example)), name="built")
    workflow = pickle.loads(pickle.dumps(workflow))
    assert isinstance(workflow, LiterateWorkflow) and len(workflow.visit_desc()) > 40
    ports = {need.field: "inputnode" for need in analysis.needs} | {out.field: "outputnode" for out in analysis.gives}
    for field, node in ports.items():
        assert field in workflow.get_node(node).inputs.trait_names() and field in analysis.builder.__doc__
    assert analysis.gives[0].kind in FIGURES
    assert getattr(connflow.workflows, analysis.builder.__name__) is analysis.builder
    assert getattr(connflow.methods, analysis.method.__name__) is analysis.method


@pytest.mark.parametrize("name", CATALOG)
def test_each_analysis_runs_and_caches(name, connflow):
    example = CATALOG[name].example.replace(" + mean_fd", "").replace("mean_fd", "age")
    motion = 'motion = "age"' * (name == "qc_fc")
    study = write("study.toml", f'[analysis.mine]\nmethod = "{name}"\n{example}\n{motion}')
    regions = save_table("regions.tsv", {"name": list("abcde"), "network": list("XXYYY")})
    for name in (f"sub-{number:02d}" for number in range(1, 13)):
        write(f"bids/{name}/{name}_events.tsv", "onset\tduration\ttrial_type\n20\t40\ttask\n")
    command = (
        signal_study("data", n_volumes=100),
        "out",
        "all",
        "--config-file",
        study,
        "--regions",
        regions,
        "--events",
        "bids",
    )
    connflow(*command, report=True)
    assert [path for path in Path("out").rglob("*.tsv") if "mine" in str(path)]
    assert connflow(*command).computed == 0


@pytest.mark.parametrize("method", [*SECTIONS.values(), *(analysis.method for analysis in CATALOG.values())])
def test_every_parameter_has_a_description(method):
    assert method.parameters() and all(len(key.description) > 10 for key in method.parameters().values())


def test_the_reference_page_is_current():
    assert (ROOT / "docs" / "reference.md").read_text() == reference_page(), "run `make docs`"


def test_the_bibliography_holds_exactly_what_is_cited():
    source = "".join(path.read_text() for path in (ROOT / "connflow").rglob("*.py"))
    assert set(re.findall(r'[@"]([a-z]+(?:19|20)\d\d)[\];"]', source)) == set(bibliography())


@pytest.mark.parametrize("package", [connflow.methods, connflow.interfaces, connflow.workflows])
def test_every_public_name_loads(package):
    assert package.__all__ and all(getattr(package, name).__name__ == name for name in package.__all__)
