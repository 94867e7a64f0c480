"""`connflow submit`. Its scripts are also run without a scheduler, as a shell would run them."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from connflow.cli.main import main
from connflow.errors import Problems
from connflow.study.cluster.chain import plan_chain
from tests.helpers import glm_options, one, results_of, save_image, save_table, signal_study, tsv, write
from tests.processes import stalled_process, stalling_at, started

TEST = glm_options(formula="group")
#: A joint fit, a step on each run's share of it, and a test of that: two turns of both levels.
TWO_TURNS = """
[input]
regions = "regions.tsv"
[analysis.sparse]
method = "connectivity"
kind = "correlation"
estimator = "graphical_lasso"
alpha = "cohort"
[analysis.flow]
method = "integration"
input = "sparse"
span = "whole"
[analysis.test]
method = "group_glm"
input = "flow"
formula = "group"
n_permutations = 99
"""


@pytest.fixture
def two_turns():
    save_table("regions.tsv", {"name": list("abcde"), "network": list("XXYYY")})
    return signal_study("data", n_people=8), ["--config-file", write("study.toml", TWO_TURNS)]


def submitted(done):
    return re.findall(r"^Job \d+: (\S+), (?:(\d+) tasks? of)?", done.text, re.MULTILINE)


def to_do(manifest, study="study.toml", level="all", **overrides):
    """What another `submit` would queue: each job's name, and whom it is for."""
    overrides = {"execution.plugin": "SLURM", "execution.report": False} | overrides
    chain = plan_chain(manifest, Path("out"), Path(study), overrides, Problems(), dry=True, level=level)
    return {job.stem: job.lines[0].removeprefix("labels=(")[:-1].split() if job.n_tasks else None for job in chain.jobs}


def test_a_chain_equals_multiproc_and_submitting_again_runs_only_what_is_missing(
    connflow, queue, fmriprep, monkeypatch
):
    source = fmriprep.rename("""a "b" $(touch hacked) `id` it's; é\\""").absolute()
    output = Path("out $HOME 'x' %j\\")
    options = ["--config-file", source / "study.toml", "--participant-label", "01", "02", "03", "04", "05", "06", "07"]
    connflow(source, "local", "all", *options, plugin="MultiProc")
    command = ("submit", source, output, *options, "--plugin", queue.name, "-w", """the lab's "work"; é""")
    for key, value in stalling_at(r"/sub-03/.*/denoise/timeseries\.npz").items():
        monkeypatch.setenv(key, value)
    assert submitted(connflow(*command)) == [("participants", "7"), ("group", "")]
    assert "still in the queue" in connflow(*command, status=2).text
    os.kill(stalled_process(), signal.SIGKILL)
    queue.drain()
    assert list(tsv(one(output / "group/qc", "*runs.tsv"))["status"]) == ["ok"] * 2 + ["failed"] + ["ok"] * 4
    assert "failed sub-03" in one(Path(), "the lab*/submitted/*/group-*.log").read_text()

    assert submitted(connflow(*command)) == [("participants", "1"), ("group", "")]
    queue.drain()
    assert results_of(output) == results_of("local") and len(list(output.glob("*.html"))) == 8
    assert "Nothing is missing" in connflow(*command).text and len(queue.jobs) == 4
    connflow("verify", output)
    assert not list(Path().rglob("hacked"))


def test_later_stages_are_jobs_and_arrays_of_their_own(connflow, queue, two_turns):
    manifest, options = two_turns
    connflow(manifest, "local", "all", *options, plugin="MultiProc")
    sizes = ["--set", "cluster.participants_per_task=3", "--set", "cluster.max_array_size=2"]
    cores = ["--nprocs", 2, "--set", "cluster.parallel_environment=smp"]
    done = connflow("submit", manifest, "out", *options, *sizes, *cores, "--plugin", queue.name, "--no-report")
    assert submitted(done) == [
        ("participants-part1", "2"), ("participants-part2", "1"), ("group-turn1", ""),
        ("participants-turn2-part1", "2"), ("participants-turn2-part2", "1"), ("group", ""),
    ]  # fmt: skip
    queue.drain()
    assert results_of("out") == results_of("local")
    assert ", 19 reused" in one("out_work/submitted", "*/group-[0-9]*.log").read_text()  # the fit's 3, and 2 a run
    assert to_do(manifest) == {}


def test_a_refused_job_leaves_nothing_in_the_queue(connflow, queue):
    command = ("submit", signal_study("data"), "out", "--plugin", queue.name, "--set", "cluster.setup=sleep 60")
    queue.wrap(queue.submitter, 'case "$*" in *group.sh) echo over your limit >&2; exit 1;; esac')
    assert "over your limit" in connflow(*command, status=2).text and len(queue.jobs) == 1
    queue.drain()
    assert not Path("out").exists()


def test_what_a_dry_run_prints_is_a_script_that_submits(connflow, queue, capsys):
    manifest = signal_study("data", n_people=2)
    assert main(["submit", str(manifest), "out", "--plugin", queue.name, "--no-report", "--dry-run"]) == 0
    assert not Path("out").exists() and not Path("out_work").exists() and not queue.jobs
    subprocess.run(["sh"], input=capsys.readouterr().out, text=True, check=True)
    queue.drain()
    assert list(tsv(one("out/group/qc", "*runs.tsv"))["status"]) == ["ok", "ok"]


@pytest.mark.parametrize(
    ("plugin", "lines"),
    [
        ("SLURM", ["#SBATCH --array=1-8%5", "#SBATCH --time=26:00:00", "#SBATCH --partition=long", "afterany:"]),
        ("SGE", ["#$ -t 1-8 -tc 5", "#$ -l h_rt=26:00:00", "#$ -q long", "-hold_jid"]),
    ],
)
def test_a_dry_run_needs_no_scheduler(connflow, simulated, monkeypatch, plugin, lines):
    monkeypatch.setenv("PATH", "")
    study = write("study.toml", '[cluster]\nqueue = "long"\ntime_limit = "1-02:00:00"\nmax_jobs = 5')
    command = ("submit", simulated, "out", "--config-file", study, "--atlases", "Power264")
    text = connflow(*command, "--plugin", plugin, "--dry-run").text
    assert all(line in text for line in lines) and sorted(Path().iterdir()) == [Path("study.toml")]
    assert "neither sbatch nor qsub" in connflow(*command, status=2).text
    assert "on this machine; run connflow on a login node" in connflow(*command, "--plugin", plugin, status=2).text


def test_memory_follows_the_image_headers(connflow):
    requests = []
    for side in (10, 160):
        image = save_image(f"{side}.nii.gz", np.zeros((side, side, side, 20), np.uint8))
        manifest = save_table("manifest.tsv", {"participant_id": ["a"], "bold": [image], "repetition_time": [2]})
        options = ["--atlases", "Power264", "--denoise-strategy", "none", "--plugin", "SLURM", "--dry-run"]
        requests.append(int(re.search(r"--mem=(\d+)M", connflow("submit", manifest, "out", *options).text)[1]))
    assert requests[1] > requests[0] + 600


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "cluster.queue=a; rm -rf ~"], "cluster.queue: got"),
        (["--set", 'cluster.account="a\\nb"'], "cluster.account: got"),
        (["--set", 'cluster.options=["--qos=a\\nrm x"]'], "cluster.options: got"),
        (["--set", 'cluster.time_limit="2:00"'], 'as in "02:00:00" or 7200'),
        (["--set", "cluster.time_limit=30"], "a minute or more"),
        (["--set", "cluster.partition=a"], "cluster.partition: unknown key"),
        (["--participant-label", "$(id)"], "cannot be a participant_id"),
        (["-w", "a%jb"], "whose path holds '%'"),
        (["-w", "a\nb"], "whose path holds '\\n'"),
        (["-w", "a$HOME", "--plugin", "SGE"], "whose path holds '$'"),
        (["--nprocs", 4, "--plugin", "SGE"], "cluster.parallel_environment"),
    ],
)
def test_what_cannot_go_into_a_script_is_refused_early(connflow, options, message):
    command = ("submit", signal_study("data", n_people=2), "out", "--plugin", "SLURM", "--dry-run")
    assert message in connflow(*command, *options, status=2).text


def test_what_counts_as_missing(connflow, two_turns):
    manifest, options = two_turns
    everybody = [f"0{number}" for number in range(1, 9)]
    later = {"group-turn1": None, "participants-turn2": everybody, "group": None}

    def mend():
        connflow(manifest, "out", "all", *options)
        assert to_do(manifest) == {}

    assert to_do(manifest) == {"participants": everybody} | later
    connflow(manifest, "out", "participant", *options)
    assert to_do(manifest) == later
    mend()
    assert to_do(manifest, **{"analysis.test.n_permutations": 199}) == {"group": None}
    assert to_do(manifest, **{"analysis.sparse.max_iter": 77}) == later
    assert to_do(manifest, **{"input.participant_label": everybody[1:]})["participants-turn2"] == everybody[1:]

    one("out/sub-02/func", "*flow*relmat.tsv").unlink()
    assert to_do(manifest) == {"participants-turn2": ["02"], "group": None}
    mend()
    np.save("data/4.npy", np.load("data/4.npy") ** 3)
    assert to_do(manifest) == {"participants": ["05"]} | later
    connflow(manifest, "out", "participant", *options)
    assert to_do(manifest) == later
    mend()
    save_table(manifest, tsv(manifest).assign(group=[*"aaaabbbb"]))
    assert to_do(manifest) == {"group": None}
    mend()
    shutil.rmtree("out/group/qc")
    assert to_do(manifest) == {"group": None}


def test_runs_that_are_excluded_or_known_to_fail_are_not_submitted_for_ever(connflow, two_turns):
    manifest, options = two_turns
    np.save("data/0.npy", np.load("data/0.npy")[:, 1:])
    np.save("data/1.npy", np.load("data/1.npy")[:20])
    options += ["--min-time", 60]
    connflow(manifest, "out", "participant", *options, "--turn", 1, "--participant-label", "01", status=1)
    assert "01" not in to_do(manifest, **{"denoising.min_time": 60})["participants"]
    connflow(manifest, "out", "all", *options, status=1)
    assert to_do(manifest, **{"denoising.min_time": 60}) == {}


def test_the_last_job_makes_up_for_a_group_job_that_was_killed(connflow, two_turns):
    manifest, options = two_turns
    connflow(manifest, "out", "all", *options)
    np.save("data/4.npy", np.load("data/4.npy") ** 3)
    connflow(manifest, "out", "participant", *options, "--turn", 1)
    # The fit is not done again, so this job reads the one from before.
    connflow(manifest, "out", "participant", *options, "--turn", 2, "--participant-label", "02")
    assert not list(Path("out").rglob("*.outdated"))
    connflow(manifest, "out", "group", *options)
    connflow(manifest, "local", "all", *options)
    assert results_of("out") == results_of("local")


def test_a_batch_of_participants_does_not_replace_the_groups_results_by_accident(connflow, two_turns):
    manifest, options = two_turns
    connflow(manifest, "out", "participant", *options, "--participant-label", "01", "02")
    batch = ["--participant-label", "03", "04", "05", "06", "--plugin", "SLURM", "--dry-run"]
    assert (
        "also holds results of sub-01, sub-02" in connflow("submit", manifest, "out", *options, *batch, status=2).text
    )
    assert to_do(manifest, level="participant", **{"input.participant_label": ["02", "03"]}) == {"participants": ["03"]}


def test_a_deleted_series_fails_its_run_once_as_it_does_without_a_cluster(connflow, fmriprep):
    options = ["--config-file", study := fmriprep / "study.toml"]
    connflow(fmriprep, "out", "all", *options)
    one(fmriprep, "sub-06/func/*bold.nii.gz").unlink()
    assert to_do(fmriprep, study) == {"participants": ["06"], "group": None}
    connflow(fmriprep, "out", "participant", *options, "--turn", 1, "--participant-label", "06", status=1)
    assert "7 runs ok" in connflow(fmriprep, "out", "group", *options, status=1).text
    assert to_do(fmriprep, study) == {}
    sidecar = one(fmriprep, "sub-02/func/*bold.json")
    sidecar.write_text(sidecar.read_text() + " ")
    assert to_do(fmriprep, study) == {"participants": ["02"], "group": None}


def test_a_large_file_is_missing_if_it_changed_and_not_if_it_was_touched(connflow):
    manifest, _ = signal_study("data", n_people=2, n_volumes=6000, n_regions=100), write("study.toml", "")
    connflow(manifest, "out", "all")
    Path("data/0.npy").touch()
    assert to_do(manifest) == {}
    signals = np.load("data/0.npy")
    signals[500] = 1  # between the places that a fingerprint samples
    np.save("data/0.npy", signals)
    assert to_do(manifest) == {"participants": ["01"], "group": None}


def test_a_job_killed_before_its_report_leaves_no_old_one(connflow):
    manifest, reports = signal_study("data", n_people=6), {"execution.report": True}
    options = ["--config-file", write("study.toml", '[analysis.test]\nmethod = "group_glm"\nformula = "group"')]
    connflow(manifest, "out", "all", *options, report=True)
    assert to_do(manifest, **reports) == {}
    save_table(manifest, tsv(manifest).assign(group=[*"aaabbb"]))
    with started(manifest, "out", "group", *options, "--plugin", "Linear", environment=stalling_at(r"report\.html$")):
        stalled_process()
    assert not Path("out/report.html").exists() and to_do(manifest, **reports) == {"group": None}
