import re
import subprocess
import sys
from pathlib import Path

import pytest

from connflow.study.reference import TEMPLATES
from connflow.workflows.catalog import CATALOG
from tests.helpers import one, stamps, tsv, write


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "connflow", "--help"], capture_output=True, text=True
    )
    assert done.returncode == 0 and "--denoise-strategy" in done.stdout and "connflow check" in done.stdout
    assert "argparse" in done.stderr and not re.search(r"\b(numpy|nipype|pandas|sklearn|pydantic)\b", done.stderr)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("chek", "Did you mean 'check'?"),
        ("in out partcipant", "Did you mean 'participant'?"),
        ("in out all --fd-tresh 1", "Did you mean '--fd-thresh'?"),
        ("in out all --fd_thresh much", "fd_thresh: got 'much'"),
        ("in out all --set nothing", "analysis.NAME.key=value"),
        ("in out all --config-file absent.toml", "absent.toml does not exist"),
        ("in out all --denoise-strategy acompcorr", "Did you mean 'acompcor'?"),
        ("in out all", "does not exist"),
        (". out all", "holds no sub-* folders"),
        ("check", "required: INPUT"),
        ("methods group_gml", "Did you mean 'group_glm'?"),
        ("init case_control", "Did you mean 'case-control'?"),
        ("simulate data --effect 2", "effect: got '2'"),
        ("simulate data --n-states 4", "n_states: got '4'"),
        ("simulate data --model simbt", "invalid choice: 'simbt'"),
        ("simulate data --format images", "--format applies only to --model simtb"),
        ("simulate data --dwell 30", "--dwell applies only to --model simtb"),
        ("simulate data --model simtb --voxel-size 5", "--voxel-size applies only to --model fmriprep"),
        ("simulate data --model simtb --cnr 2", "--cnr applies only to --model simtb --format images"),
        ("simulate data --model simtb --format images --noise 0", "--noise applies only to"),
        ("simulate data --model simtb --dwell nan", "dwell: got 'nan'"),
        ("simulate data --model simtb --format images --image-size 256 --n-volumes 999", "lower n_volumes"),
    ],
)
def test_a_wrong_command_exits_with_2_and_advice(connflow, command, message):
    assert message in connflow(*command.split(), status=2).text
    assert not Path("data").exists()


def test_methods_lists_the_catalogue_and_each_methods_keys(connflow):
    listing = connflow("methods").text
    for name, analysis in CATALOG.items():
        keys = connflow("methods", name).text
        assert f"  {name} " in listing and all(f"  {key} (" in keys for key in analysis.method.parameters())


@pytest.mark.parametrize("template", [(), *zip(TEMPLATES)])
def test_templates_are_valid_as_printed_and_with_their_defaults_switched_on(connflow, simulated, template):
    text = connflow("init", *template).text
    assert all(f'method = "{name}"' in text for name in CATALOG)
    sections = text[text.index("[input]") : text.index("\n# [atlas.NAME]")]
    switched = text.replace(sections, re.sub(r"^# (\w+ = (?!\.\.\.))", r"\1", sections, flags=re.MULTILINE))
    assert switched != text
    for content in (text, switched):
        done = connflow("check", simulated, "--config-file", write("study.toml", content), "--atlases", "Power264")
        assert "No problems found." in done.text


def test_check_writes_nothing(connflow, fmriprep, tmp_path):
    before = stamps(tmp_path)
    connflow("check", fmriprep, "--atlases", "Dosenbach160")
    assert stamps(tmp_path) == before


def test_simulate_is_repeatable_and_overwrites_nothing_else(connflow):
    options = ("--n-participants", 1, "--n-volumes", 20, "--effect", 0, "--voxel-size", 10, "--random-seed")
    for folder, seed in (("a", 1), ("b", 1), ("c", 2)):
        connflow("simulate", folder, *options, seed)
    a, b, c = (one(folder, "sub-01/func/*bold.nii.gz").read_bytes() for folder in "abc")
    assert a == b != c and tsv("a/truth/planted_edges.tsv").empty
    write("mine/participants.tsv", "precious")
    assert "already holds" in connflow("simulate", "mine", status=2).text
    assert Path("mine/participants.tsv").read_text() == "precious"


def test_the_demo_finds_the_planted_edges_and_states(connflow):
    text = connflow("demo").text
    assert "Found 4 of the 4 planted edges at FWE 0.05, and 0 others." in text
    assert int(re.search(r"3 planted states in (\d+)% of", text)[1]) >= 80
