"""Studies that start from regional signals: covariates, the two levels, and mistakes."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from connflow.study.folders import claim
from tests.helpers import confounds_table, glm_options, one, save_table, signal_study, stamps, tsv, write

TEST = glm_options(formula="group + age", contrast="group")


@pytest.fixture
def manifest():
    return signal_study("data")


def results(output="out"):
    return tsv(one(output, "group/test/*results.tsv"))


def test_both_levels_apart_give_what_all_gives_and_the_group_needs_only_published_results(connflow, manifest):
    connflow(manifest, "together", "all", *TEST, plugin="MultiProc")
    for labels in (["01", "sub-02"], [f"{number:02d}" for number in range(3, 13)]):
        connflow(manifest, "out", "participant", *TEST, "--participant-label", *labels)
    shutil.rmtree("out_work")
    for path in Path("data").glob("*.npy"):
        path.unlink()
    connflow(manifest, "out", "group", *TEST)
    pd.testing.assert_frame_equal(results(), results("together"))
    assert list(results()["p_fwe"] <= 0.05) == [True] + [False] * 9


def test_shuffled_tables_and_ids_that_lost_their_zeros_change_nothing(connflow, manifest):
    connflow(manifest, "straight", "all", *TEST)
    rows = tsv(manifest)
    people = rows[["participant_id", "group", "age"]].assign(participant_id=range(1, 13)).sample(frac=1, random_state=0)
    people.rename(columns=str.upper).to_csv("people.csv", sep=";", decimal=",", index=False)
    save_table(manifest, rows.drop(columns=["group", "age"]).sample(frac=1, random_state=1))
    connflow(manifest, "out", "all", *TEST, "--participants", "people.csv")
    pd.testing.assert_frame_equal(results(), results("straight"))


def test_what_is_unmatched_on_each_side_and_who_lacks_a_covariate_is_listed(connflow, manifest):
    people = tsv(manifest)[["participant_id", "group", "age"]]
    people.loc[0, "participant_id"], people.loc[1, "age"] = "sub-99", -9999
    done = connflow(manifest, "out", "all", *TEST, "--participants", save_table("people.tsv", people))
    for words in ("has no row for sub-01", "have no run: sub-99", "having no age: sub-01, sub-02"):
        assert words in done.text
    assert set(results()["n"]) == {10}


def test_results_of_an_earlier_configuration_never_reach_the_group(connflow, manifest):
    connflow(manifest, "out", "all", *TEST)
    before = stamps("out")
    done = connflow(manifest, "out", "group", *TEST, "--low-pass", 0.2, status=2)
    assert "made with denoising.low_pass = null, but this command has 0.2" in done.text
    done = connflow(
        manifest,
        "out",
        "group",
        *TEST,
        "--set",
        "analysis.test.input=new",
        "--set",
        "analysis.new.method=connectivity",
        status=2,
    )
    assert "There is no result" in done.text and stamps("out") == before

    connflow(manifest, "out", "participant", "--participant-label", "01", "--low-pass", 0.2)
    shrunk = (
        "--set",
        "analysis.pearsoncorrelation.method=connectivity",
        "--set",
        "analysis.pearsoncorrelation.estimator=oas",
    )
    connflow(manifest, "out", "participant", "--participant-label", "02", *shrunk)
    np.save("data/2.npy", np.load("data/4.npy"))
    one("out/sub-04/func", "*relmat.tsv").unlink()
    save_table(manifest, tsv(manifest)[:-1])
    connflow(manifest, "out", "group", *TEST, status=1)
    runs = tsv(one("out/group/qc", "*runs.tsv"))
    assert list(runs["status"]) == ["failed"] * 4 + ["ok"] * 7 and set(results()["n"]) == {7}
    for reason, words in zip(runs["reason"], ["low_pass", "estimator", "has changed", "is missing"], strict=False):
        assert words in reason


def test_a_failed_analysis_leaves_no_current_looking_result_and_loses_nothing(connflow, manifest):
    connflow(manifest, "out", "all", *TEST)
    before = one("out/group/test", "*results.tsv").read_bytes()
    assert (
        "failed test: No run has a result"
        in connflow(manifest, "out", "all", *TEST, "--min-time", 999, status=1, report=True).text
    )
    assert one("out/group/test", "*results.tsv*").name.endswith(".outdated")
    assert one("out/group/test", "*results.tsv*").read_bytes() == before


def test_runs_are_averaged_and_sessions_must_be_selected(connflow, manifest):
    connflow(manifest, "single", "all", *TEST)
    rows = tsv(manifest)
    other = rows.assign(session="post", run=1, timeseries=rows["timeseries"].to_numpy()[::-1])
    save_table(manifest, pd.concat([rows.assign(session="pre", run=1), rows.assign(session="pre", run=2), other]))
    assert "more than one session" in connflow(manifest, "out", "all", *TEST, status=2).text
    assert (
        "select matches no run"
        in connflow("check", manifest, *TEST, "--set", "analysis.test.select.session=pri", status=2).text
    )
    connflow(manifest, "out", "all", *TEST, "--set", "analysis.test.select.session=pre")
    pd.testing.assert_frame_equal(results(), results("single"))


def test_signals_with_confounds_are_denoised_and_quality_measures_are_covariates(connflow, manifest):
    tables = [save_table(f"c{number}.tsv", confounds_table(60, number, range(9, 9 + number))) for number in range(12)]
    save_table(manifest, tsv(manifest).assign(confounds=tables))
    connflow(manifest, "out", "all", "--denoise-strategy", "gsr_only", *glm_options(formula="degrees_of_freedom"))
    runs = tsv(one("out/group/qc", "*runs.tsv"))
    assert list(runs["degrees_of_freedom"]) == [58 - number for number in range(12)]
    summary = tsv(one("out/group/qc", "*summary.tsv")).set_index("level")
    assert summary.loc["patient", "mean_fd"] == pytest.approx(runs["mean_fd"][1::2].mean())
    assert summary.loc["B", "degrees_of_freedom"] == 58 - np.mean([2, 3, 6, 7, 10, 11])
    np.testing.assert_allclose(np.sign(tsv(one("out/group/qc", "*qcfc.tsv"))["r"]), -np.sign(results()["t"]))


def test_the_seed_option_reaches_the_permutations(connflow, manifest):
    for seed in (0, 1):
        connflow(manifest, f"seed{seed}", "all", *TEST, "--random-seed", seed)
    assert results("seed0")["t"].equals(results("seed1")["t"])
    assert not results("seed0")["p_fwe"].equals(results("seed1")["p_fwe"])


def test_all_problems_are_reported_together_before_anything_is_computed(connflow, manifest):
    Path("data/3.npy").unlink()
    study = """
        fd_thresh = 0.2
        [denoising]
        hihg_pass = 0.01
        [analysis.one]
        method = "conectivity"
        [analysis.two]
        method = "connectivity"
        knid = "covariance"
        estimator = "oaz"
        [analysis.three]
        method = "group_glm"
        input = "pearsoncorrelation"
        formula = "grup + aeg"
        [analysis.four]
        method = "group_glm"
        input = "three"
        formula = "1"
    """
    for command in (("check", manifest), (manifest, "out", "all")):
        text = connflow(*command, "--config-file", write("study.toml", study), status=2).text
        for right in ("denoising.fd_thresh", "high_pass", "connectivity", "kind", "oas", "group", "age"):
            assert f"Did you mean '{right}'?" in text
        assert "'three' gives a group-level test" in text and "3.npy does not exist" in text
    assert not Path("out").exists() and not Path("out_work").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.drop(columns="repetition_time"), "needs a 'repetition_time' column"),
        (lambda rows: rows.assign(repetition_time=2000), "give it in seconds"),
        (lambda rows: rows.assign(confound="c.tsv"), "Did you mean 'confounds'"),
        (lambda rows: rows[:2].assign(participant_id=["1_11", "11_1"], run=[1, 2]), "would both be sub-111"),
        (lambda rows: rows.assign(participant_id="sub-01"), "more than one row for sub-01"),
        (lambda rows: rows.assign(participant_id="../" + rows["participant_id"]), "cannot be a participant_id"),
        (lambda rows: rows.rename(columns={"participant_id": "who"}), "needs a header row with a 'participant_id'"),
        (lambda rows: rows.assign(site=rows["group"]), "cannot be estimated"),
    ],
)
def test_a_wrong_manifest_is_refused(connflow, manifest, change, message):
    save_table(manifest, change(tsv(manifest)))
    assert (
        message
        in connflow(manifest, "out", "all", *glm_options(formula="group + site", contrast="group"), status=2).text
    )


def test_a_run_with_another_number_of_unnamed_regions_fails_rather_than_shifts(connflow, manifest):
    np.save("data/0.npy", np.load("data/0.npy")[:, 1:])
    assert "has 4 regions" in connflow(manifest, "out", "all", *TEST, status=1).text and set(results()["n"]) == {11}


def test_folders_that_would_lose_data_or_break_nipype_are_refused(connflow, manifest, fmriprep):
    for arguments, message in [
        ((manifest, fmriprep, "all"), "holds another dataset"),
        ((fmriprep, fmriprep, "all", "--atlases", "Power264"), "is the input folder"),
        ((manifest, "out", "all", "-w", "work[1]"), "Nipype cannot work"),
        ((manifest, "data/0.npy/out", "all"), "is a file"),
        ((manifest, "out", "group"), "run the participant level first"),
    ]:
        assert message in connflow(*arguments, status=2).text
    connflow(manifest, "résultats de l'étude", "all", "-w", "my work")


def test_two_commands_cannot_work_on_the_same_participant_but_can_on_different_ones(manifest, tmp_path):
    command = [sys.executable, "-m", "connflow", manifest, "out", "participant", "--no-report", "--participant-label"]
    with claim(tmp_path / "out_work", tmp_path / "out", ["sub-01"]):
        same, other = (subprocess.run([*command, label], capture_output=True, text=True) for label in ("01", "02"))
    assert (same.returncode, other.returncode) == (2, 0) and "Another connflow is working on sub-01" in same.stderr


def test_results_of_two_versions_or_altered_ones_are_not_mixed(connflow, manifest, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("connflow.study.tasks.__version__", "0.0.1")
        connflow(manifest, "out", "participant")
    assert "were made by connflow 0.0.1" in connflow(manifest, "out", "group", *TEST).text
    connflow(manifest, "out", "participant", "--participant-label", *(f"{number:02d}" for number in range(2, 13)))
    shutil.copy(one("out/sub-03/func", "*relmat.tsv"), one("out/sub-02/func", "*relmat.tsv"))
    connflow(manifest, "out", "group", *TEST, status=1)
    reasons = tsv(one("out/group/qc", "*runs.tsv"))["reason"]
    assert "made by connflow 0.0.1" in reasons[0] and "was altered" in reasons[1] and set(results()["n"]) == {10}
    connflow(manifest, "out", "all", *TEST)


def test_a_report_does_not_outlive_the_results_it_shows(connflow, manifest):
    connflow(manifest, "out", "all", report=True)
    connflow(manifest, "out", "all")
    assert len(list(Path("out").glob("*.html"))) == 13
    connflow(manifest, "out", "all", "--low-pass", 0.2)
    assert not list(Path("out").glob("*.html")) and Path("out/report.html.outdated").exists()


def test_check_foresees_an_analysis_that_exclusions_leave_impossible(connflow, manifest):
    assert "test will fail after the exclusions" in connflow("check", manifest, *TEST, "--min-time", 999, status=1).text
