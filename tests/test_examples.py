"""Everything in the top-level workflows/ and interfaces/ folders runs."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from tests.helpers import save_table, signal_study, tsv

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("study", sorted(ROOT.glob("workflows/*.toml")), ids=lambda path: path.stem)
def test_study_files_run(connflow, simulated, study):
    if study.stem == "abide":
        rows = tsv(signal_study("data", n_people=16))
        rows["diagnosis"] = rows.pop("group").replace({"patient": "autism"})
        source = [
            save_table("data/manifest.tsv", rows.assign(sex=[*"MMMF"] * 3 + [*"FFMM"], mean_fd=rows.index % 5 / 9))
        ]
    elif study.stem == "dynamics":
        connflow("simulate", "data", "--model", "simtb", "--n-participants", 12, "--n-volumes", 150)
        rows = tsv("data/manifest.tsv")
        source = [save_table("data/manifest.tsv", rows.assign(mean_fd=rows.index % 5 / 9))]
    else:
        source = [simulated, "--atlases", "Dosenbach160"]
    connflow(source[0], "out", "all", "--config-file", study, *source[1:])
    results = [path for path in Path("out/group").glob("*/*results.tsv") if path.parent.name != "estimators"]
    assert results and all(tsv(path)["p_fwe"].notna().any() for path in results)


@pytest.mark.parametrize("script", sorted(ROOT.glob("interfaces/*.py")), ids=lambda path: path.stem)
def test_scripts_run(simulated, script, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [script.name, str(simulated)])
    runpy.run_path(str(script), run_name="__main__")
    assert "24 x 24" in capsys.readouterr().out


def test_the_tutorials_commands_run(connflow):
    text = (ROOT / "docs" / "tutorial.md").read_text()
    Path("study.toml").write_text(re.search(r"```toml\n(.*?)```", text, re.DOTALL)[1])
    commands = re.findall(r"^connflow (.*)$", text, re.MULTILINE)
    outputs = [connflow(*shlex.split(command)).text for command in commands]
    assert len(commands) > 3 and any("4 significant at FWE 0.05" in output for output in outputs)


def test_the_python_guide_runs(connflow):
    connflow("simulate", "study", "--n-participants", 8, "--n-volumes", 90, "--voxel-size", 10)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.DOTALL)
    names = {}
    exec("\n".join(blocks), names)
    assert names["results"].to_frame()["p_fwe"].idxmin() == ("1", "2")
