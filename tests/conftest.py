import os
import shutil
import socket
from dataclasses import dataclass
from pathlib import Path

os.environ["NIPYPE_NO_ET"] = "1"
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import pytest

from connflow.cli.main import main

DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def data():
    """Public data sets that cannot be distributed with the project; see docs/development.md."""
    if not DATA.is_dir():
        pytest.skip("the real data sets are not beside this checkout")
    return DATA


@pytest.fixture(scope="session")
def gift(data):
    """What GIFT computed for two real cases."""
    return data.parent / "reference" / "dynamics"


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own folder and TemplateFlow home, and can look up no host but this one."""
    look_up = socket.getaddrinfo

    def local_only(host, *arguments, **options):
        if host != "127.0.0.1":
            pytest.fail(f"the test tried to reach {host}")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", local_only)
    monkeypatch.setenv("TEMPLATEFLOW_HOME", str(tmp_path / "templateflow"))
    monkeypatch.chdir(tmp_path)


@dataclass
class Done:
    status: int
    text: str

    @property
    def computed(self):
        return int(self.text.split(" computed,")[0].splitlines()[-1].split()[0].replace(",", ""))


@pytest.fixture
def connflow(capsys):
    """The command, in this process. Studies run without workers and reports unless the test asks for them."""

    def run(*arguments, status=0, report=False, plugin="Linear"):
        arguments = [str(argument) for argument in arguments]
        if len(arguments) > 2 and arguments[2] in ("participant", "group", "all"):
            arguments += ["--plugin", plugin] + ["--no-report"] * (not report)
        done = Done(main(arguments), "".join(capsys.readouterr()))
        assert done.status == status, done.text
        assert "Traceback" not in done.text and "Unexpected error" not in done.text, done.text
        return done

    return run


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated") / "fmriprep"
    assert main(["simulate", str(folder), "--n-participants", "8", "--n-volumes", "90", "--voxel-size", "10"]) == 0
    return folder


@pytest.fixture
def fmriprep(simulated, tmp_path):
    """Eight simulated people in fMRIPrep's layout, which the test may alter."""
    return Path(shutil.copytree(simulated, tmp_path / "fmriprep"))
