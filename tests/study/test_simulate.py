import json
import shlex
import tomllib
from pathlib import Path
from types import SimpleNamespace

import nibabel as nb
import numpy as np
import pandas as pd
import pytest

from connflow.labeled import LabeledArray
from connflow.methods.simtb import SimTB
from connflow.methods.simulation import Simulation
from connflow.study.recovery import states_found
from tests.helpers import one, stamps, tsv, write

SIMTB = ("--model", "simtb")
IMAGES = (*SIMTB, "--format", "images", "--image-size", 24)


def test_signals_come_with_their_truth(connflow):
    connflow("simulate", "data", *SIMTB, "--n-participants", 2, "--repetition-time", 1.5, "--random-seed", 3)
    run, row = SimTB(repetition_time=1.5, random_state=3).run(1), tsv("data/manifest.tsv").iloc[1]
    assert (row["participant_id"], row["group"], row["repetition_time"]) == ("sub-02", "patient", 1.5)
    np.testing.assert_allclose(tsv(f"data/{row['timeseries']}"), run.signals)
    np.testing.assert_allclose(tsv("data/truth/sub-02_timecourses.tsv"), run.clean)
    np.testing.assert_allclose(tsv("data/truth/state-3_correlation.tsv", index_col="Node"), run.correlations[2])
    assert json.loads(Path("data/truth/timing.json").read_text())["ResponseDelay"] == run.delay
    assert tsv("data/truth/sub-02_states.tsv")["state"].tolist() == list(run.states + 1)

    events = tsv(f"data/{row['events']}")
    assert list(events) == ["onset", "duration", "trial_type"]
    np.testing.assert_allclose(events["onset"], events["duration"].cumsum() - events["duration"])
    per_volume = events["trial_type"].repeat((events["duration"] / 1.5).round().astype(int))
    assert per_volume.tolist() == [f"state{state + 1}" for state in run.states]
    summary = tsv("data/truth/occupancy.tsv", index_col=["participant_id", "state"]).loc["sub-02", 1]
    assert summary["fraction"] == pytest.approx(np.mean(run.states == 0))
    assert summary["dwell"] == pytest.approx(events.loc[events["trial_type"] == "state1", "duration"].mean())


def test_the_atlas_gives_back_the_time_courses_in_the_images(connflow):
    connflow("simulate", "data", *IMAGES, "--n-participants", 1, "--n-volumes", 100, "--shift", 0.2)
    write("data/plain.toml", Path("data/study.toml").read_text().partition("[analysis")[0])
    connflow("data/manifest.tsv", "out", "participant", "--config-file", "data/plain.toml")
    true = tsv("data/truth/sub-01_timecourses.tsv")
    assert tsv(one("out", "sub-01/func/*stat-mean*timeseries.tsv")).corrwith(true).min(skipna=False) > 0.97

    bold, maps, mask = (
        nb.load(f"data/{name}.nii.gz").get_fdata() for name in ("sub-01/sub-01_bold", "truth/sub-01_maps", "mask")
    )
    clean = 800 + 8 * maps[mask > 0] @ true.to_numpy().T
    assert np.std(bold[mask > 0] - clean) == pytest.approx(
        SimTB(image_size=24, n_volumes=100, shift=0.2).images(0).noise, rel=0.02
    )
    # The images carry the clean signals, whose correlation within a module is 1 / 1.25.
    assert np.unique(tsv("data/truth/state-1_correlation.tsv", index_col="Node").abs().round(9)).tolist() == [0, 0.8, 1]


@pytest.mark.parametrize(
    ("options", "analyses"),
    [
        ((*SIMTB, "--n-participants", 5, "--n-states", 3), ["windows", "states", "dwell"]),
        ((*IMAGES, "--n-participants", 4, "--n-volumes", 100), ["windows", "states"]),
        ((*SIMTB, "--n-participants", 2, "--n-states", 1), ["windows"]),
        ((*SIMTB, "--n-participants", 2, "--n-volumes", 30), ["pearsoncorrelation"]),
        (
            ("--n-participants", 8, "--n-volumes", 90, "--voxel-size", 10, "--n-states", 2),
            ["pearsoncorrelation", "patients", "windows", "states"],
        ),
    ],
    ids=["signals", "images", "stationary", "short", "fmriprep"],
)
def test_the_printed_command_analyses_the_dataset(connflow, options, analyses):
    command = shlex.split(connflow("simulate", "my data", *options).text.partition("with: connflow")[2])
    assert list(tomllib.loads(Path("my data/study.toml").read_text())["analysis"]) == analyses
    assert " 0 failed" in connflow(*command).text


def test_the_fmriprep_model_writes_states_only_when_it_has_them(connflow, simulated):
    assert sorted(path.name for path in (simulated / "truth").iterdir()) == [
        "group-control_correlation.tsv",
        "group-patient_correlation.tsv",
        "planted_edges.tsv",
    ]
    connflow("simulate", "data", "--n-participants", 3, "--n-volumes", 100, "--voxel-size", 10, "--n-states", 3)
    states = Simulation(n_volumes=100, n_states=3).states(2)
    assert tsv("data/truth/sub-03_states.tsv")["state"].tolist() == list(states + 1)
    assert tsv("data/truth/occupancy.tsv").query("participant_id == 'sub-03'")["fraction"].tolist() == pytest.approx(
        np.bincount(states, minlength=3) / 100
    )
    each = [tsv(f"data/truth/group-patient_state-{state}_correlation.tsv", index_col=0) for state in (1, 2, 3)]
    assert not each[0].equals(each[1])
    np.testing.assert_allclose(tsv("data/truth/group-patient_correlation.tsv", index_col=0), np.mean(each, axis=0))


def test_a_repeat_adds_what_is_missing_and_replaces_nothing(connflow):
    command = ("simulate", "data", *SIMTB, "--n-participants", 2)
    connflow(*command)
    lost = Path("data/sub-02/sub-02_timeseries.tsv")
    content = lost.read_bytes()
    lost.unlink()
    write("data/manifest.tsv", "edited")
    before = stamps("data")
    for other in (("--random-seed", 1), ("--format", "images")):
        assert "already holds" in connflow(*command, *other, status=2).text
    assert stamps("data") == before
    connflow(*command)
    assert before.items() <= stamps("data").items() and lost.read_bytes() == content


def test_recovered_states_are_scored_with_one_matching_for_everyone():
    simulation = Simulation(n_states=3)

    def record(number, relabel, status="ok"):
        times = (np.arange(160) + 0.5) * simulation.participants()["repetition_time"][number]
        found = np.where(np.arange(160) < 10, np.nan, np.array(relabel)[simulation.states(number)])
        sequence = LabeledArray(np.c_[times, found], ("window", "column"), {"column": pd.Index(["time", "state"])})
        return SimpleNamespace(
            kind="state_run", status=status, entities={"sub": f"{number + 1:02d}"}, load=lambda *_: [sequence]
        )

    def score(*records):
        return states_found(SimpleNamespace(root=None, records=dict(enumerate(records))), simulation)

    failed = record(4, [1, 2, 3], "failed")
    assert "in 100% of 300 windows" in score(record(0, [3, 1, 2]), record(3, [3, 1, 2]), failed)[0]
    assert "in 67% of 450 windows" in score(record(0, [3, 1, 2]), record(1, [3, 1, 2]), record(0, [1, 2, 3]))[0]
    assert score(failed) == []
