"""After each fault nothing hangs or looks finished that is not, and the same command gives the undisturbed results."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from connflow.cli.main import main
from tests.helpers import has_ended, one, results_of, tsv, wait_until
from tests.processes import finished, press_ctrl_c, stalled_process, stalling_at, started

WHILE_COMPUTING, WHILE_PUBLISHING = r"_work/sub-03/.*/denoise/timeseries\.npz", r"out/sub-03/func/.*relmat\.json"


def command_for(source, output="out"):
    return [source, output, "all", "--config-file", source / "study.toml", "--no-report", "--nprocs", 2]


@pytest.fixture(scope="module")
def undisturbed(simulated, tmp_path_factory):
    output = tmp_path_factory.mktemp("undisturbed") / "out"
    assert main([*map(str, command_for(simulated, output)), "--plugin", "Linear"]) == 0
    return results_of(output)


@pytest.fixture
def recovers(connflow, simulated, undisturbed):
    def check(output="out", *options):
        done = connflow(*command_for(simulated, output), *options)
        assert results_of(output) == undisturbed
        connflow("verify", output)
        return done

    return check


def assert_no_file_is_partial(output, undisturbed):
    for path in Path(output).glob("sub-*/func/[!.]*"):
        assert path.read_bytes() == undisturbed[str(path.relative_to(output)).removesuffix(".outdated")]


@pytest.mark.parametrize("moment", [WHILE_COMPUTING, WHILE_PUBLISHING], ids=["computing", "publishing"])
def test_a_killed_worker_fails_only_its_run(simulated, recovers, moment):
    with started(*command_for(simulated), environment=stalling_at(moment)) as controller:
        os.kill(stalled_process(), signal.SIGKILL)
        assert "7 runs ok, 0 excluded, 1 failed" in finished(controller, 1)
    assert not list(Path("out").glob("sub-03/func/*relmat.tsv"))
    assert set(tsv(one("out/group/patients", "*results.tsv"))["n"]) == {7}
    recovers()


@pytest.mark.parametrize("plugin", ["MultiProc", "Linear"])
def test_a_killed_controller(connflow, simulated, undisturbed, recovers, plugin):
    with started(*command_for(simulated), "--plugin", plugin, environment=stalling_at(WHILE_PUBLISHING)) as controller:
        worker = stalled_process()
        assert "Another connflow is working on" in connflow(*command_for(simulated), status=2).text
        controller.kill()
    wait_until(lambda: has_ended(worker))
    assert_no_file_is_partial("out", undisturbed)
    assert "relmat.tsv: was left unfinished" in connflow("verify", "out", status=1).text
    assert recovers().computed < 50


@pytest.mark.parametrize("plugin", ["MultiProc", "Linear"])
def test_ctrl_c(simulated, undisturbed, recovers, plugin):
    with started(*command_for(simulated), "--plugin", plugin, environment=stalling_at(WHILE_COMPUTING)) as controller:
        worker = stalled_process()
        press_ctrl_c(controller)
        assert "The same command carries on" in finished(controller, 130)
    wait_until(lambda: has_ended(worker))
    assert not Path("out/group").exists()
    assert_no_file_is_partial("out", undisturbed)
    recovers()


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "none", disk], capture_output=True).returncode:
        pytest.skip("making a small disk needs root")
    yield lambda size: subprocess.run(["mount", "-o", f"remount,size={size}", disk], check=True)
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize(
    ("output", "work", "size"),
    [("disk/out", "work", "400k"), ("out", "disk/work", "500k"), ("disk/out", "disk/work", "1500k")],
    ids=["output", "work", "both"],
)
def test_a_full_disk(connflow, simulated, undisturbed, recovers, small_disk, output, work, size):
    small_disk(size)
    assert "No space left on device" in connflow(*command_for(simulated, output), "-w", work, status=1).text
    assert list(Path(output).glob("sub-*/func/*relmat.tsv"))
    assert_no_file_is_partial(output, undisturbed)
    small_disk("100m")
    recovers(output, "-w", work)


def test_a_truncated_series(connflow, fmriprep, undisturbed):
    series = one(fmriprep, "sub-03/func/*bold.nii.gz")
    whole = series.read_bytes()
    series.write_bytes(whole[: len(whole) // 2])
    text = connflow(*command_for(fmriprep), status=1).text
    assert "7 runs ok" in text and f"{series} is damaged, cut short" in text and not Path("out/sub-03/func").exists()
    series.write_bytes(whole)
    connflow(*command_for(fmriprep))
    assert results_of("out", sidecars=False) == {k: v for k, v in undisturbed.items() if not k.endswith(".json")}


@pytest.mark.parametrize(
    "pattern", ["sub-02/func/*relmat.tsv", "sub-*/func/*.json", "sub-0[13]", "sub-04/log", "group", "*"]
)
def test_deleted_outputs_are_published_again(recovers, pattern):
    recovers()
    for path in list(Path("out").glob(pattern)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    computed = {path: path.stat().st_mtime_ns for path in Path("out_work").glob("sub-*/**/*.npz")}
    recovers()
    assert computed and all(path.stat().st_mtime_ns == stamp for path, stamp in computed.items())


def test_a_deleted_moved_or_damaged_work_folder(recovers):
    recovers()
    published = {path: path.stat().st_mtime_ns for path in Path("out").rglob("*.tsv")}
    Path("out_work").rename("moved")
    recovers("out", "-w", "moved")
    recovers()
    for path in Path("out_work").glob("sub-0[12]/**/*.npz"):
        path.write_bytes(path.read_bytes()[:100])
    for path in Path("out_work").glob("sub-0[23]/**/result_*.pklz"):
        path.write_bytes(path.read_bytes()[:100])
    shutil.rmtree("out/sub-03")
    recovers()
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in published.items() if "sub-03" not in str(path))


def test_a_work_folder_that_is_deleted_during_the_run(simulated, recovers):
    with started(*command_for(simulated), "--nprocs", 1, environment=stalling_at(WHILE_COMPUTING)) as controller:
        worker = stalled_process()
        shutil.rmtree("out_work")
        os.kill(worker, signal.SIGKILL)
        assert controller.wait(120) == 1
    recovers()
