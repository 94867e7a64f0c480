import json
from pathlib import Path

import numpy as np
import pytest

from connflow.io import load_array
from connflow.methods import SimTB, SlidingWindow, StationarityTest
from connflow.methods.simtb_states import visits
from tests.helpers import one, results_of, save_table, tsv, write

STUDY = """
[analysis.windows]
method = "sliding_window"
[analysis.states]
method = "states"
n_states = 3
n_init = 3
"""
TEST = '\nmethod = "group_glm"\nformula = "group"\nn_permutations = 199\n'


@pytest.fixture
def manifest():
    """Two sites with other repetition times and lengths. Patients stay longer in one state."""
    Path("data").mkdir()
    rows = []
    for at in range(16):
        seconds, n_volumes = ((2.0, 400), (1.5, 440))[at // 2 % 2]
        run = SimTB(n_states=3, repetition_time=seconds, n_volumes=n_volumes, effect=4).run(at)
        np.save(f"data/{at}.npy", run.signals)
        events = visits(run.states, seconds)
        save_table(
            f"data/{at}.tsv", events[["onset", "duration"]].assign(trial_type=[f"true{k}" for k in events["state"]])
        )
        rows.append({"participant_id": f"sub-{at:02d}", "timeseries": f"{at}.npy", "events": f"{at}.tsv"})
        rows[-1] |= {"repetition_time": seconds, "group": ["control", "patient"][at % 2]}
    return save_table("data/manifest.tsv", rows)


def test_from_a_manifest_to_group_tests_of_every_measure(connflow, manifest):
    extra = '[analysis.meta]\nmethod = "metastates"\nn_init = 2\n[analysis.tasks]\nmethod = "state_occupancy"\n'
    extra += '[analysis.null]\nmethod = "stationarity_test"\nn_surrogates = 2\nn_init = 1\n'
    inputs = ["states", "states.connectivity", "states.transitions", "windows", "meta", "tasks", "tasks.excess", "null"]
    extra += "".join(f'[analysis.t{at}]{TEST}input = "{name}"\n' for at, name in enumerate(inputs))
    study = write("study.toml", STUDY + extra + f'[analysis.dwell]{TEST}input = "states"\nonly = "DWELL*"\n')
    done = connflow(manifest, "out", "all", "--config-file", study, report=True)
    assert "all put on one step of 2 s" in done.text
    dwell = tsv("out/group/dwell/desc-none_results.tsv", index_col=0)
    assert list(dwell.index) == ["dwell_1", "dwell_2", "dwell_3"] and (dwell["p_fwe"] < 0.05).tolist() == [
        True,
        False,
        False,
    ]
    results = [tsv(f"out/group/t{at}/desc-none_results.tsv") for at in range(len(inputs))]
    assert [len(table) for table in results] == [7, 135, 9, 45, 8, 12, 12, 1] and all(
        table["p"].notna().any() for table in results
    )
    assert list(results[1].columns[:3]) == ["feature", "source", "target"]
    summary = tsv("out/group/tasks/desc-none_stat-tasks_summary.tsv").query("group == 'everybody'").set_index("measure")
    assert summary["mean"]["true0:state1"] > 0.85 and summary["mean"]["true1:state1"] < 0.2
    page = Path("out/report.html").read_text()
    assert all(
        title in page for title in ("Centroids", "State sequences", "Transitions", "states by group", "state2: t of")
    )
    assert connflow("verify", "out") and connflow(manifest, "out", "all", "--config-file", study).computed == 0
    resolved = next(Path("out/log").glob("*/study.toml"))
    connflow(manifest, "apart", "participant", "--config-file", resolved)
    connflow(manifest, "apart", "group", "--config-file", resolved, "--mem-mb", 1)
    assert results_of("apart") == results_of("out")


def test_a_saved_model_labels_new_people(connflow, manifest):
    study = write("study.toml", STUDY)
    connflow(manifest, "out", "all", "--config-file", study)
    saved = "--config-file", study, "--participant-label", "02", "--set", "analysis.states.model=out/group/states"
    connflow(manifest, "new", "all", *saved)
    for ending in ("sequence.tsv", "measures.tsv"):
        assert one("new/sub-02", f"**/*{ending}").read_text() == one("out/sub-02", f"**/*{ending}").read_text()
    assert (
        "length = 60.0"
        in connflow(manifest, "bad", "all", *saved, "--set", "analysis.windows.length=60", status=2).text
    )
    other = f"analysis.states.model={one('out/group/states', '*states.tsv')}"
    assert "is not a model of states" in connflow(manifest, "bad", "all", *saved, "--set", other, status=2).text


def test_a_short_run_is_excluded_and_a_bad_table_of_events_fails_alone(connflow, manifest):
    np.save("data/0.npy", np.load("data/0.npy")[:18])
    write("data/1.tsv", "onset\tduration\ttrial_type\n9000\t5\ta\n")
    Path("data/2.tsv").unlink()
    extra = '[analysis.tasks]\nmethod = "state_occupancy"\n'
    extra += '[analysis.null]\nmethod = "stationarity_test"\ninput = "windows"\nn_surrogates = 1'
    study = write("study.toml", STUDY + extra)
    assert "tasks will fail for sub-01" in connflow("check", manifest, "--config-file", study, status=1).text
    connflow(manifest, "out", "all", "--config-file", study, status=1, report=True)
    runs = tsv("out/group/qc/desc-none_runs.tsv")
    assert runs["status"][:4].tolist() == ["excluded", "failed", "failed", "ok"]
    assert "36 s of usable data" in runs["reason"][0] and "1.tsv: The onsets run from 9000" in runs["reason"][1]


def test_confounds_reach_the_windows_and_the_surrogates(connflow, simulated):
    study = write("study.toml", '[analysis.null]\nmethod = "stationarity_test"\ninput = "windows"\nn_surrogates = 2')
    connflow(simulated, "out", "all", "--config-file", study, "--atlases", one(simulated, "atlas/*.nii.gz"))
    signals, designs = (
        [load_array(path) for path in sorted(Path("out").glob(f"sub-*/func/*_{name}.tsv"))]
        for name in ("timeseries", "design")
    )
    windows = one("out/sub-01", "func/*windows.npz")
    expected = SlidingWindow().compute(SlidingWindow().clean(signals[0], design=designs[0]))
    np.testing.assert_allclose(load_array(windows), expected, atol=1e-5)
    assert any("design.tsv" in source for source in json.loads(windows.with_suffix(".json").read_text())["Sources"])
    fit = StationarityTest(n_surrogates=2).compute(signals, designs=designs)
    np.testing.assert_allclose(load_array(one("out/group/null", "*null.tsv")), fit.null, rtol=1e-5)


def test_select_reaches_the_stationarity_test_and_pooled_results_refuse_it(connflow, manifest):
    rows = tsv(manifest).assign(
        participant_id=[f"sub-{at // 2}" for at in range(16)], run=[1, 2] * 8, group=[*"aabb"] * 4
    )
    study = STUDY + 'select = {run = 2}\n[analysis.null]\nmethod = "stationarity_test"\nn_surrogates = 1\nn_init = 1\n'
    connflow(manifest := save_table(manifest, rows), "out", "all", "--config-file", write("study.toml", study))
    assert len(tsv("out/group/null/desc-none_byrun.tsv")) == 8
    study += f'[analysis.t]{TEST}input = "states.connectivity"\nselect = {{run = 2}}'
    assert (
        "pools a participant's runs"
        in connflow("check", manifest, "--config-file", write("study.toml", study), status=2).text
    )


@pytest.mark.parametrize(
    ("analysis", "message"),
    [
        (TEST + 'input = "states.sequence"', "Choose from: states.measures, states.transitions, states.connectivity"),
        ('method = "metastates"\ninput = "pearsoncorrelation"', "but a windows is needed"),
        ('method = "state_occupancy"\ncolumn = "stage"', "no column 'stage'"),
    ],
)
def test_mistakes_in_the_study_are_found_before_anything_runs(connflow, manifest, analysis, message):
    study = write("study.toml", f"{STUDY}[analysis.mine]\n{analysis}")
    assert (
        message in connflow(manifest, "out", "all", "--config-file", study, status=2).text and not Path("out").exists()
    )


def test_heat_pain_states_by_event(connflow, data):
    rows = [
        {
            "participant_id": path.parent.name,
            "timeseries": path,
            "repetition_time": 2,
            "events": str(path).replace("timeseries.npy", "events.tsv"),
        }
        for path in sorted(data.glob("heatpain_mist122/sub-0[2-6]/*run-0[13]_timeseries.npy"))
    ]
    manifest = save_table("runs.tsv", [row | {"run": 1 + 2 * (at % 2)} for at, row in enumerate(rows)])
    study = STUDY + 'n_splits = 0\n[analysis.pain]\nmethod = "state_occupancy"\ncolumn = ["temperature", "ratings"]'
    done = connflow(manifest, "out", "all", "--config-file", write("study.toml", study), status=1)
    assert done.text.count("from the run's own first volume") == 4  # later runs count from the start of the session
    occupancy = tsv(one("out/sub-02", "func/*run-1*occupancy.tsv"), index_col=0)
    assert list(occupancy.index) == ["temperature", "ratings", "(none)"] and np.allclose(occupancy.sum(axis=1), 1)
