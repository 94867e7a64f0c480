import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from nipype.utils.filemanip import loadpkl

from connflow.interfaces import Denoise, ExtractSignals, hashing
from connflow.workflows.engine import Step
from tests.helpers import confounds_table, save_image, save_table, write


@pytest.fixture
def inputs(tmp_path):
    np.save("signals.npy", np.random.default_rng(0).normal(size=(80, 4)))
    confounds = save_table("confounds.tsv", confounds_table(80))
    return {"timeseries": tmp_path / "signals.npy", "confounds": confounds, "repetition_time": 2, "strategy": "24P"}


def key(interface):
    return interface.inputs.get_hashval()[1]


def test_the_key_follows_content_not_time_stamps(inputs):
    before, status = key(Denoise(**inputs)), inputs["timeseries"].stat()
    inputs["timeseries"].touch()
    assert key(Denoise(**inputs)) == before
    np.save("signals.npy", np.ones((80, 4)))
    os.utime("signals.npy", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert key(Denoise(**inputs)) != before


def test_the_key_sees_sidecars_and_label_tables(inputs):
    image = save_image("atlas.nii.gz", np.ones((2, 2, 2)))
    makers = [
        lambda: Denoise(**inputs),
        lambda: ExtractSignals(bold=save_image("b.nii", np.ones((2,) * 4)), atlases=[image]),
    ]
    before = [key(make()) for make in makers]
    write("confounds.json", "{}")
    write("atlas.tsv", "index\tname\n1\ta\n")
    assert all(key(make()) != old for make, old in zip(makers, before, strict=True))


def test_the_key_sees_tiny_differences_and_the_code(inputs, monkeypatch):
    assert key(Denoise(**inputs, min_time=1e-11)) != key(Denoise(**inputs, min_time=1e-12))
    before = key(Denoise(**inputs))
    with monkeypatch.context() as patch:
        patch.setattr(hashing, "package_digest", lambda: "the next release")
        hashing.code_digest.cache_clear()
        after = key(Denoise(**inputs))
    hashing.code_digest.cache_clear()
    assert after != before


def test_a_deleted_output_does_not_count_as_cached(inputs, tmp_path):
    def node():
        return Step(Denoise(**inputs), name="denoise", base_dir=str(tmp_path))

    output = Path(node().run().outputs.timeseries)
    written = output.stat().st_mtime_ns
    node().run()
    assert output.stat().st_mtime_ns == written
    output.unlink()
    assert Path(node().run().outputs.timeseries).is_file()


def test_the_environment_is_not_saved_with_results(inputs, tmp_path, monkeypatch):
    monkeypatch.setenv("LAB_TOKEN", "hush")
    Step(Denoise(**inputs), name="denoise", base_dir=str(tmp_path)).run()
    assert loadpkl(tmp_path / "denoise" / "result_denoise.pklz").runtime.environ == {}
    assert not any(b"hush" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_nipypes_version_check_is_never_made_and_the_environment_is_left_alone():
    script = """
import os, sys, etelemetry
etelemetry.check_available_version = lambda *arguments, **options: os._exit(7)
from connflow.methods import Connectivity
from connflow.workflows import init_connectivity_wf
init_connectivity_wf(Connectivity())
assert "NIPYPE_NO_ET" not in os.environ
print("quiet", flush=True)
from nipype import IdentityInterface
IdentityInterface(fields=["a"])
"""
    environment = {name: value for name, value in os.environ.items() if not name.endswith("NO_ET")}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    # Nipype's own interface does reach the stand-in, which shows that the trap works.
    assert (done.stdout, done.returncode) == ("quiet\n", 7), done.stderr
