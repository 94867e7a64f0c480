"""The SLURM and SGE plugins, on real schedulers."""

import os
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import glm_options, has_ended, one, results_of, signal_study, tsv, wait_until
from tests.processes import finished, press_ctrl_c, stalled_process, stalling_at, started

TEST = glm_options(formula="group")
IN_THE_THIRD_RUN = r"_work/sub-03/.*/denoise/timeseries\.npz"


@pytest.fixture
def manifest():
    return signal_study("data", n_people=8)


@pytest.fixture
def expected(connflow, manifest):
    connflow(manifest, "local", "all", *TEST)
    return results_of("local")


def on(queue, manifest):
    return [manifest, "out", "all", *TEST, "--no-report", "--plugin", queue.name, *queue.options]


def test_both_levels_equal_multiproc_in_few_jobs_and_a_repeat_needs_none(connflow, queue, simulated):
    options = ["--config-file", simulated / "study.toml", *queue.options]
    connflow(simulated, "local", "all", *options, plugin="MultiProc")
    output = Path("""my "lab's" out; é #1""")
    connflow(simulated, output, "participant", *options, plugin=queue.name)
    assert len(queue.jobs) == 1
    connflow(simulated, output, "group", *options, plugin=queue.name, report=True)
    assert results_of(output) == results_of("local") and (output / "report.html").is_file()
    assert len(queue.jobs) == 3 and not list(Path(f"{output}_work/jobs").iterdir())
    one(output, "sub-02/func/*relmat.tsv").unlink()
    assert connflow(simulated, output, "all", *options, plugin=queue.name).computed == 1 and len(queue.jobs) == 3


def test_settings_memory_and_cores_reach_the_scheduler(connflow, queue, manifest):
    name, ask = {"SLURM": ("normal", "scontrol show job $SLURM_JOB_ID"), "SGE": ("all.q", "qstat -j $JOB_ID")}[
        queue.name
    ]
    keys = {"queue": name, "account": "lab1", "time_limit": "01:30:00", "parallel_environment": "smp"}
    keys |= {
        "setup": f"{ask} >>{Path('seen').absolute()}",
        "options": "--comment=hi" if queue.name == "SLURM" else "-ac say=hi",
    }
    options = [part for key, value in keys.items() for part in ("--set", f"cluster.{key}={value}")]
    connflow(*on(queue, manifest), *options, "--nprocs", 2, plugin=queue.name)
    wanted = {
        "SLURM": [
            "Partition=normal",
            "Account=lab1",
            "TimeLimit=01:30:00",
            "CPUs/Task=1",
            "CPUs/Task=2",
            "MinMemoryNode=900M",
            "Comment=hi",
        ],
        "SGE": [
            "list: all.q",
            "account: lab1",
            "h_rt=5400",
            "smp range: 2",
            "mem_free=900M",
            "mem_free=450M",
            "say=hi",
        ],
    }
    seen = re.sub(r"\s+", " ", Path("seen").read_text())
    assert [text for text in wanted[queue.name] if text not in seen] == []


def test_the_limit_on_jobs_holds(connflow, queue):
    log = Path("turns").absolute()
    setup = ["--set", f"""cluster.setup=["echo in >>{log}; sleep 1; echo out >>{log}"]"""]
    limits = ["--set", "cluster.max_jobs=1", "--set", "cluster.job_seconds=0"]
    connflow(signal_study("data", n_people=3), "out", "participant", *queue.options, *limits, *setup, plugin=queue.name)
    assert log.read_text().split() == ["in", "out"] * 3


def test_a_killed_job_fails_only_the_run_that_it_was_doing(connflow, queue, manifest, expected):
    with started(*on(queue, manifest), environment=stalling_at(IN_THE_THIRD_RUN)) as controller:
        os.kill(stalled_process(), signal.SIGKILL)
        text = finished(controller, 1)
    assert "7 runs ok, 0 excluded, 1 failed" in text and f"failed sub-03: Its job {queue.jobs[0]} was killed" in text
    assert set(tsv(one("out/group/test", "*results.tsv"))["n"]) == {7}
    connflow(*on(queue, manifest), plugin=queue.name)
    assert results_of("out") == expected


def test_a_job_that_dies_before_python_starts_is_no_stale_success(connflow, queue, manifest):
    connflow(manifest, "out", "participant")
    before = results_of("out")
    for number in (2, 3):
        np.save(f"data/{number}.npy", np.load(f"data/{number}.npy") ** 3)
    command = (manifest, "out", "participant", *queue.options, "--set", "cluster.job_seconds=0", "--set")
    dying = "echo no such module; exit 0"
    text = connflow(*command, f"cluster.setup={dying}", plugin=queue.name, status=2).text
    assert "No job got to work" in text and "ends: no such module" in text and results_of("out") == before

    text = connflow(
        *command, f"cluster.setup=if grep -q sub-03 ticket; then {dying}; fi", plugin=queue.name, status=1
    ).text
    assert "7 runs ok" in text and "failed sub-03" in text and "ended before connflow began" in text
    assert not list(Path("out/sub-03/func").glob("*.tsv"))


def test_a_refusal_shows_the_schedulers_message_and_loses_nothing(connflow, queue, manifest, expected):
    command = (manifest, "local", "all", *TEST, *queue.options, "-w", "fresh")
    text = connflow(*command, "--set", "cluster.queue=nowhere", plugin=queue.name, status=2).text
    assert {"SLURM": "invalid partition specified: nowhere", "SGE": 'unknown queue "nowhere"'}[queue.name] in text
    never = {"SLURM": "time_limit=3-00:00:00", "SGE": "options=-wd /nowhere"}[queue.name]
    text = connflow(*command, "--set", f"cluster.{never}", plugin=queue.name, status=2).text
    assert "can never start" in text and {"SLURM": "(Partition", "SGE": "/nowhere"}[queue.name] in text
    queue.drain()
    assert results_of("local") == expected


def test_a_scheduler_that_fails_for_a_while_is_asked_again(connflow, queue, manifest, expected):
    queue.fail(queue.submitter, 2, "Socket timed out")
    queue.fail(queue.asker, 6, "Socket timed out")
    text = connflow(*on(queue, manifest), "--set", "cluster.setup=sleep 4", plugin=queue.name).text
    assert "trying again" in text and "Socket timed out" in text
    assert results_of("out") == expected and len(queue.jobs) == 2


def test_ctrl_c_cancels_the_jobs(queue, manifest):
    with started(*on(queue, manifest), environment=stalling_at(IN_THE_THIRD_RUN)) as controller:
        job = stalled_process()
        press_ctrl_c(controller)
        finished(controller, 130)
    queue.drain()
    assert has_ended(job)


def test_the_jobs_of_a_killed_controller_give_way_to_the_next_command(connflow, queue, manifest, expected):
    with started(*on(queue, manifest), environment=stalling_at(IN_THE_THIRD_RUN)):
        job = stalled_process()
    assert subprocess.run(["kill", "-0", str(job)]).returncode == 0
    done = connflow(manifest, "out", "all", *TEST)
    wait_until(lambda: has_ended(job), 10)
    assert results_of("out") == expected and "8 reused" in done.text


def test_the_example_study_file_runs(connflow, queue, simulated):
    study = Path(__file__).parents[3] / "workflows" / f"{queue.name.lower()}.toml"
    options = ["--config-file", study, "--atlases", "Dosenbach160", "--no-report", *queue.options]
    with started(simulated, "out", "all", *options) as controller:
        finished(controller, 0)
    assert len(queue.jobs) == 2 and tsv(one("out/group/patients", "*results.tsv"))["p_fwe"].notna().any()
    assert "Nothing is missing" in connflow("submit", simulated, "out", *options).text
